#include "Samples.h"

#include "qc/Graph/Ports.h"

namespace qc::tools {

Result<Samples> Samples::open(const Request &request, const Graph &graph, Job &job) {
  Samples samples;
  samples.files_ = QC_TRY(openSamples(request.data, graph, request.samples));
  for (const std::filesystem::path &path : samples.files_->paths())
    job.outputs.protect(path);
  for (ValueId input : givenInputs(graph, request.run.states))
    samples.ranges_.push_back({graph.value(input).name});
  return samples;
}

Result<std::optional<Sample>> Samples::next() {
  std::optional<Sample> sample = QC_TRY(files_->next());
  if (!sample || ++position_ <= seen_)
    return sample;
  seen_ = position_;
  for (size_t index = 0; index < ranges_.size(); ++index) {
    const Tensor &tensor = sample->inputs[index];
    InputRange &range = ranges_[index];
    visitKind(tensor.kind(), [&]<typename T>(T) {
      for (double value : tensor.values<T>()) {
        range.min = std::min(range.min, value);
        range.max = std::max(range.max, value);
      }
    });
  }
  return sample;
}

void Samples::rewind() {
  files_->rewind();
  position_ = 0;
}

void Samples::report(Job &job) const {
  int64_t skipped = files_->skippedCount();
  job.line("Read ", counted(seen_, "sample"),
           skipped > 0 ? concat(" (skipped ", counted(skipped, "other file"), " in the folder)")
                       : "");
  job.json["samples"] = seen_;
  job.json["skipped_files"] = skipped;
  for (const auto &[name, min, max] : ranges_) {
    if (min > max)
      continue;
    job.line("  input ", quote(name), " ranges from ", min, " to ", max);
    addKey(job.json["input_ranges"], name, {{"min", min}, {"max", max}});
  }
}

std::string imageRecipeOf(const Request &request) {
  return request.samples.images ? describe(*request.samples.images) : "";
}

} // namespace qc::tools
