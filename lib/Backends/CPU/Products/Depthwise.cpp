#include "Depthwise.h"

#include "Steps.h"

namespace qc::cpu {
namespace {

/// Longer rows of taps are looped over, not written out.
constexpr int64_t maxUnrolledTaps = 32;

bool fitsWords(const WeightMatrix &weights) {
  for (int64_t channel = 0; channel < weights.channels(); ++channel)
    for (int32_t weight : weights.row(0, channel))
      if (weight < INT16_MIN || weight > INT16_MAX)
        return false;
  return true;
}

} // namespace

Depthwise::Depthwise(const Program &program, const Kernel &kernel, ContractionAxes classes)
    : input(std::get<Contraction>(kernel.form).input), inputKind(program.buffer(input.buffer).kind),
      sumKind(std::get<Contraction>(kernel.form).sumKind),
      weights(program, kernel, {}, classes.channel()) {
  OperandStrides strides(program, kernel, input);
  Exprs axes(kernel.rank() + strides.reduced.size());
  auto takeLastRowAxis = [&](Axis position, int64_t &stride) {
    if (classes.rows.empty())
      return Dim(1);
    int axis = classes.rows.back();
    classes.rows.pop_back();
    stride = strides.parallel[axis];
    return mergeAxes(kernel, {axis}, position, axes);
  };
  width = takeLastRowAxis(WidthAxis, widthStride);
  height = takeLastRowAxis(HeightAxis, heightStride);
  batches = mergeAxes(kernel, classes.rows, BatchAxis, axes);
  channels = mergeAxes(kernel, classes.groups, ChannelAxis, axes).value();
  stores = withAxes(kernel, axes).stores;
  input.index = substituteAxes(input.index, axes);
  if (sumKind == ElemKind::Int64 || (sumKind == ElemKind::Int32 && !fitsWords(weights))) {
    sumKind = ElemKind::Float64;
    stores = withFloat64Sum(stores);
  }

  Extents window = extentsOf(kernel.reducedExtents());
  while (!window.empty() && window.back() == 1)
    window.pop_back();
  if (!window.empty() && window.back() <= maxUnrolledTaps) {
    tapsPerRow = window.back();
    tapStride = strides.reduced[window.size() - 1];
    window.pop_back();
  }
  tapRows = offsetsOver(window, strides.reduced);
}

std::optional<StepShape> emitDepthwise(StepEmitter &step, const Kernel &kernel) {
  ContractionAxes classes(kernel);
  if (classes.column || classes.groups.size() != 1)
    return std::nullopt;
  OperandStrides strides(step.program(), kernel, std::get<Contraction>(kernel.form).input);
  if (strides.parallel[classes.groups[0]] != 1)
    return std::nullopt;
  Depthwise layer(step.program(), kernel, classes);
  std::optional<StepShape> byPairs = emitDepthwiseByPairs(step, layer);
  return byPairs ? *byPairs : emitDepthwiseByTaps(step, layer);
}

} // namespace qc::cpu
