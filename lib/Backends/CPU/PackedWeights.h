// Constant weights in the order in which a matrix product reads them.
//
// The input is read where it lies. Each output row starts at its own address, and from there all
// rows read the same contiguous segments, so a convolution needs no copy of its patches.
#pragma once

#include "MatrixTiling.h"
#include "qc/Kernel/Program.h"

namespace qc::cpu {

struct PackedWeights {
  DotMethod method;
  MatrixTiling tiling;
  std::vector<int64_t> segmentStarts; ///< In bytes from a row's address.
  int64_t stepsPerSegment;
  /// Each byte holds the weights of two steps, the first in its low half, each 8 too high.
  bool hasNibbles;
  /// Each segment is a block with a sum and a scale of its own.
  bool hasBlocks;

  /// For each group and panel: the starting sums, then each segment's steps. With blocks, each
  /// segment has starting sums before it and scales after it. Each of these is a row of lanes.
  Tensor data;
  int64_t panelBytes;

  int64_t rowBytes() const { return tiling.panelColumns * stepBytes; }
  /// For an even number of steps, if there are nibbles.
  int64_t rowsFor(int64_t steps) const {
    return hasNibbles ? steps / 2 : steps * weightParts(method);
  }
};

PackedWeights packWeights(const Target &target, const Program &program, const Kernel &kernel);

} // namespace qc::cpu
