#include "Runners.h"

namespace qc::tools {

Runners::Runners(const Request &request, const Graph &inputs) : request_(&request) {
  for (ValueId input : inputs.inputs())
    inputNames_.push_back(inputs.value(input).name);
}

bool Runners::serves(const Sample &sample) const {
  auto hasShape = [&](const auto &entry) {
    return sample.inputs[entry.first].extents() == entry.second;
  };
  auto hasValue = [&](const auto &entry) { return sample.inputs[entry.first] == entry.second; };
  return runner_ && std::ranges::all_of(shapes_, hasShape) &&
         std::ranges::all_of(values_, hasValue);
}

Result<Runner *> Runners::runnerFor(const Sample &sample) {
  if (serves(sample))
    return &*runner_;
  runner_.reset();
  values_.clear();
  LoadOptions options = request_->load;
  for (size_t i = 0; i < inputNames_.size(); ++i)
    options.shapes[inputNames_[i]] = shapes_[i] = sample.inputs[i].extents();
  options.assumeInput = [&](const std::string &name) {
    size_t position = std::ranges::find(inputNames_, name) - inputNames_.begin();
    return values_[position] = sample.inputs[position];
  };
  runner_ = QC_TRY(Runner::create(QC_TRY(loadOnnx(request_->model, options)), request_->run));
  return &*runner_;
}

} // namespace qc::tools
