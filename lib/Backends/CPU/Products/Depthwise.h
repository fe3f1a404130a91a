// Depthwise convolution, whose lanes are channels: its shape, and its two inner loops.
#pragma once

#include "ExprEmitter.h"
#include "qc/Kernel/WeightMatrix.h"

namespace qc::cpu {

struct Depthwise {
  /// The height and the width are the last two spatial axes. The others join the batch.
  enum Axis { BatchAxis, HeightAxis, WidthAxis, ChannelAxis };

  Depthwise(const Program &program, const Kernel &kernel, ContractionAxes classes);

  Contraction::Operand input; ///< Over Axis, at the first tap.
  ElemKind inputKind;
  /// Float32 or int32; float64 for integers whose weights or sums are too wide for that.
  ElemKind sumKind;
  WeightMatrix weights;
  std::vector<Store> stores;
  Dim batches, height, width;
  int64_t channels;
  /// Distances in the input, in elements. A row of taps lies along the window's last long axis.
  int64_t heightStride = 0, widthStride = 0, tapStride = 0;
  std::vector<int64_t> tapRows;
  int64_t tapsPerRow = 1;
};

/// Takes one tap at a time, in order, and serves every case.
StepShape emitDepthwiseByTaps(StepEmitter &step, const Depthwise &layer);
/// Takes two taps of integers at a time. Nothing, and no code, where that does not serve.
std::optional<StepShape> emitDepthwiseByPairs(StepEmitter &step, const Depthwise &layer);

} // namespace qc::cpu
