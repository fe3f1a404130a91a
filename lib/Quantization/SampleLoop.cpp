#include "SampleLoop.h"

#include "qc/Graph/Rewriter.h"

namespace qc {
namespace {

/// A batch is long enough to be worth a thread, even of a stream's tiny steps.
constexpr size_t batchBytes = 2 << 20;
constexpr size_t longestBatch = 256;

} // namespace

ReadAhead::ReadAhead(SampleSource &source) : source_(source) {
  source_.rewind();
  readMore();
}

void ReadAhead::readMore() {
  expectedCount_ = source_.expectedCount();
  // With no thread to be had, this reads when the batch is asked for.
  coming_ = std::async([this, size = batchSize_] {
    Batch batch;
    for (size_t bytes = 0; batch.size() < size && bytes < batchBytes && !isAbandoned_;) {
      const Result<std::optional<Sample>> &read = batch.emplace_back(source_.next());
      if (!read || !*read)
        break;
      for (const Tensor &input : (*read)->inputs)
        bytes += input.bytes().size();
    }
    return batch;
  });
  batchSize_ = std::min(2 * batchSize_, longestBatch);
}

Result<std::optional<Sample>> ReadAhead::next() {
  if (ready_.empty()) {
    if (!coming_.valid())
      return std::optional<Sample>();
    ready_ = coming_.get();
    if (ready_.back() && *ready_.back())
      readMore();
  }
  Result<std::optional<Sample>> sample = std::move(ready_.front());
  ready_.pop_front();
  return sample;
}

Graph boundForSamples(Graph graph, const Graph &model, std::span<const Sample> samples) {
  DimRanges ranges;
  for (const Sample &sample : samples) {
    Result<DimBindings> sizes = matchInputs(model, sample.inputs);
    if (!sizes)
      return graph;
    for (const auto &[name, size] : *sizes) {
      DimRange &range = ranges.try_emplace(name, size, size).first->second;
      range = {std::min(range.lowest, size), std::max(range.highest, size)};
    }
  }
  if (ranges.empty())
    return graph;
  Result<Graph> bound = boundDims(graph, ranges);
  return bound ? std::move(bound).take() : std::move(graph);
}

} // namespace qc
