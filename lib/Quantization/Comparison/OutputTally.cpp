#include "OutputTally.h"

#include "qc/Graph/Ports.h"

namespace qc {
namespace {

constexpr int64_t mostStretches = 64;

/// Whether `mask`, without any dimensions of 1 at its end, has the leading dimensions of `output`.
bool leads(Extents mask, const Extents &output) {
  while (!mask.empty() && mask.back() == 1)
    mask.pop_back();
  return mask.size() <= output.size() && std::equal(mask.begin(), mask.end(), output.begin());
}

} // namespace

Result<OutputTally> OutputTally::create(const Graph &graph, const CompareOptions &options) {
  OutputTally tally(options);
  const std::vector<Output> &outputs = graph.outputs();
  std::vector<std::string> plain;
  for (size_t i = 0; i < outputs.size(); ++i) {
    tally.tracks_.emplace_back().figures.name = outputs[i].name;
    if (!isStateOutput(options.run.states, outputs[i].name)) {
      plain.push_back(quote(outputs[i].name));
      tally.scoredOutput_ = i;
    }
  }
  if (options.labels && plain.size() != 1)
    return invalidInput("labels need one output, and the model has ", plain.size(),
                        "; choose the class scores with --outputs");

  ValueIds inputs = givenInputs(graph, options.run.states);
  for (const auto &[outputName, inputName] : options.masks) {
    auto output = std::ranges::find(outputs, outputName, &Output::name);
    auto input = std::ranges::find(inputs, graph.findValue(inputName),
                                   [](ValueId id) { return std::optional(id); });
    if (output == outputs.end())
      return invalidInput("there is no output ", quote(outputName), " to mask; the model has ",
                          join(plain));
    if (input == inputs.end())
      return invalidInput("the mask ", quote(inputName), " is not an input that samples hold");
    tally.tracks_[output - outputs.begin()].mask = input - inputs.begin();
  }
  return tally;
}

/// Stretches double in length as streams grow, so their number stays small.
void OutputTally::advance(bool startsStream) {
  step_ = startsStream || options_->run.states.empty() ? 0 : step_ + 1;
  lastStep_ = std::max(lastStep_, step_);
  if (step_ < mostStretches * stepsPerStretch_)
    return;
  stepsPerStretch_ *= 2;
  for (Track &track : tracks_) {
    std::vector<ErrorSums> longer(mostStretches / 2);
    for (size_t i = 0; i < track.byStretch.size(); ++i)
      longer[i / 2] += track.byStretch[i];
    track.byStretch = std::move(longer);
  }
}

Status OutputTally::addOutput(Track &track, const Sample &sample, const Tensor &right,
                              const Tensor &ours) const {
  OutputComparison &figures = track.figures;
  std::vector<double> a = realValues(right), b = realValues(ours), mask = {1};
  // Where the size depends on the data, what only one side has is all error.
  a.resize(std::max(a.size(), b.size()));
  b.resize(a.size());
  if (track.mask) {
    const Tensor &given = sample.inputs[*track.mask];
    if (!leads(given.extents(), right.extents()) || right.extents() != ours.extents())
      return invalidInput("the mask ", given.type(), " does not have the leading dimensions of ",
                          "output ", quote(figures.name), " ", right.type());
    mask = realValues(given);
  }
  ErrorSums sums;
  size_t run = a.size() / std::max<size_t>(mask.size(), 1);
  for (size_t place = 0; place < mask.size(); ++place)
    for (size_t i = place * run; mask[place] != 0 && i < (place + 1) * run; ++i)
      if (sums.add(a[i], b[i]))
        figures.largestError = std::max(figures.largestError, std::abs(a[i] - b[i]));
  if (sums.noise == HUGE_VAL)
    figures.largestError = HUGE_VAL;
  if (sampleCount_ == 0 || sums.sqnr() < figures.worstSampleSqnr) {
    figures.worstSample = sample.name;
    figures.worstSampleSqnr = sums.sqnr();
  }
  track.sums += sums;
  track.byStretch.resize(lastStep_ / stepsPerStretch_ + 1);
  track.byStretch[step_ / stepsPerStretch_] += sums;
  return {};
}

Status OutputTally::score(const Sample &sample, const Tensor &right, const Tensor &ours) {
  auto label = options_->labels->find(sample.name);
  if (label == options_->labels->end())
    return invalidInput("the labels have none for ", quote(sample.name));
  topOne_.floatCorrect += QC_TRY(isTopClass(right, label->second));
  topOne_.quantizedCorrect += QC_TRY(isTopClass(ours, label->second));
  std::vector<double> scores = realValues(right);
  topOne_.agreeing += QC_TRY(isTopClass(ours, std::ranges::max_element(scores) - scores.begin()));
  return {};
}

Status OutputTally::add(const Sample &sample, std::span<const Tensor> right,
                        std::span<const Tensor> ours) {
  advance(sample.startsStream);
  for (size_t i = 0; i < tracks_.size(); ++i)
    QC_TRY(addOutput(tracks_[i], sample, right[i], ours[i]));
  ++sampleCount_;
  return options_->labels ? score(sample, right[scoredOutput_], ours[scoredOutput_]) : Status();
}

Comparison OutputTally::finish(const std::vector<OutputFidelity> &fidelities) const {
  Comparison comparison{sampleCount_};
  for (size_t i = 0; i < tracks_.size(); ++i) {
    const Track &track = tracks_[i];
    OutputComparison &figures = comparison.outputs.emplace_back(track.figures);
    static_cast<OutputFidelity &>(figures) = fidelities[i];
    figures.sqnr = track.sums.sqnr();
    figures.cosine = track.sums.cosine();
    for (int64_t first = 0; !options_->run.states.empty() && first <= lastStep_;
         first += stepsPerStretch_)
      figures.drift.push_back({first, std::min(first + stepsPerStretch_ - 1, lastStep_),
                               track.byStretch[first / stepsPerStretch_].sqnr()});
  }
  if (options_->labels)
    comparison.topOne = topOne_;
  return comparison;
}

} // namespace qc
