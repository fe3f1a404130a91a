#include "LayerTally.h"

#include "qc/Tensor/Codes.h"

namespace qc {
namespace {

std::optional<RealRange> reachOf(const Type &type) {
  if (!type.isQuantized() || type.quantization().axis)
    return std::nullopt;
  const Quantization &codes = type.quantization();
  auto valueOf = [&](int64_t code) {
    return dequantizeValue(code, codes.scales[0], codes.offsets[0], codes.storage);
  };
  return RealRange{valueOf(codes.lowestCode()), valueOf(codes.highestCode())};
}

} // namespace

LayerTally::LayerTally(const Match &match, const Graph &quantized) {
  if (match.anchor.isRescaled)
    anchorFit_.emplace(*match.channelAxis, reachOf(quantized.type(match.anchor.value)));
  if (!match.codes)
    return;
  const Type &codes = quantized.type(match.codes->value);
  range_ = reachOf(codes);
  step_ = codes.quantization().scales[0];
  areCodesTheAnchor_ = match.codes->value == match.anchor.value;
  if (match.codes->isRescaled && !areCodesTheAnchor_)
    codesFit_.emplace(*match.channelAxis, range_);
}

/// A fit to the float model's tensor would take inherited bias for a part of the shift, so that one
/// counts only for channels of which nothing better is known yet.
Tensor LayerTally::handOn(const LayerResults &results) {
  constexpr double faintWeight = 1e-3;
  if (!anchorFit_)
    return results.anchor;
  anchorFit_->add(results.reference, results.anchor, faintWeight);
  return anchorFit_->toOriginal(results.anchor);
}

void LayerTally::learn(const LayerResults &results) {
  if (anchorFit_)
    anchorFit_->add(results.local, results.anchor, 1);
  if (codesFit_)
    codesFit_->add(anchorFit_ ? anchorFit_->toOriginal(results.anchor) : results.anchor,
                   results.codes, 1);
}

void LayerTally::doubt() {
  for (std::optional<ChannelFit> *fit : {&anchorFit_, &codesFit_})
    if (*fit)
      (*fit)->fade(0.1);
}

void LayerTally::measure(const LayerResults &results) {
  Tensor ours = anchorFit_ ? anchorFit_->toOriginal(results.anchor) : results.anchor;
  whole_.add(results.reference.values<float>(), ours.values<float>());
  caused_.add(results.local.values<float>(), ours.values<float>());
  inherited_.add(results.reference.values<float>(), results.local.values<float>());
  // A kernel that gives codes does not show what it rounded, so the float layer stands in for it.
  if (areCodesTheAnchor_)
    addRounded(anchorFit_ ? anchorFit_->toRescaled(results.local) : results.local);
  else
    addRounded(codesFit_ ? codesFit_->toRescaled(ours) : ours);
}

void LayerTally::addRounded(const Tensor &values) {
  histogram_.add(values.values<float>());
  if (!range_)
    return;
  float lowest = range_->min - step_ / 2, highest = range_->max + step_ / 2;
  clipped_ += std::ranges::count_if(
      values.values<float>(), [=](float value) { return (value < lowest) | (value > highest); });
}

void LayerTally::describe(LayerComparison &layer) const {
  layer.sqnr = whole_.sqnr();
  layer.causedSqnr = decibelsOf(whole_.signal, caused_.noise);
  layer.inheritedSqnr = inherited_.sqnr();
  layer.cosine = whole_.cosine();
  layer.isRescaled = anchorFit_.has_value();
  layer.range = range_;
  layer.histogram = EvenBins::of(histogram_);
  double count = std::max<uint64_t>(histogram_.total() + histogram_.nonFinite, 1);
  layer.clippedShare = clipped_ / count;
  layer.zeroShare = histogram_.zeros / count;
}

} // namespace qc
