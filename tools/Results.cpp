#include "Results.h"

#include "qc/Graph/Ports.h"

namespace qc::tools {

Status ResultWriter::write(const std::string &name, const std::vector<NamedTensor> &results) {
  ++fileCount_;
  return job_.outputs.add(std::filesystem::path(request_.output) / (name + ".npz"),
                          QC_TRY(serializeNpz(results)));
}

Status ResultWriter::add(const Sample &sample, std::vector<NamedTensor> results) {
  const std::vector<StatePair> &states = request_.run.states;
  if (states.empty())
    return write(sample.name, results);
  if (sample.startsStream)
    QC_TRY(writeStream());
  stream_ = sample.stream;
  std::erase_if(results,
                [&](const NamedTensor &result) { return isStateOutput(states, result.name); });
  steps_.push_back(std::move(results));
  return {};
}

Status ResultWriter::writeStream() {
  if (steps_.empty())
    return {};
  std::vector<NamedTensor> stacked;
  for (const auto &[name, first] : steps_.front()) {
    Shape shape = first.type().shape();
    shape.insert(shape.begin(), std::ssize(steps_));
    Tensor all(Type(first.kind(), shape));
    std::byte *next = all.mutableBytes().data();
    for (const std::vector<NamedTensor> &step : steps_) {
      const Tensor &tensor = step[stacked.size()].tensor;
      if (tensor.type() != first.type())
        return unsupported("output ", quote(name), " changes its shape along the stream ",
                           quote(stream_), ", so its steps cannot be stacked");
      next = std::ranges::copy(tensor.bytes(), next).out;
    }
    stacked.push_back({name, std::move(all)});
  }
  steps_.clear();
  return write(stream_, stacked);
}

Result<int64_t> ResultWriter::finish() {
  QC_TRY(writeStream());
  return fileCount_;
}

} // namespace qc::tools
