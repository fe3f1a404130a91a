// How a contraction runs as a matrix product: the arithmetic, the tiles and the packed weights.
//
// The input is read where it lies. Each output row starts at its own address, and from there all
// rows read the same contiguous segments, so a convolution needs no copy of its patches.
#pragma once

#include "Target.h"
#include "WeightMatrix.h"

namespace qc::cpu {

/// What one step does to a register of sums. It takes 4 bytes of each input row.
enum class DotMethod {
  Floats,
  /// One instruction multiplies four bytes and adds them.
  Bytes,
  /// Byte products are added in pairs in 16 bits, which the weights must prove safe for any input.
  BytePairs,
  /// Bytes are widened to 16 bits first, which is exact for all weights.
  Words,
};

struct MatrixPlan {
  static constexpr int64_t stepBytes = 4;

  DotMethod method;
  std::vector<int64_t> segmentStarts; ///< In bytes from a row's address.
  int64_t stepsPerSegment;

  /// The sums that stay in registers: this many rows by one panel of columns.
  int tileRows;
  int panelVectors;
  int64_t panelColumns;
  int64_t panelCount;
  /// The panels that stay in the cache while all rows pass.
  int64_t panelsPerBlock;

  /// For each group and panel: the starting sums, then each step's weights.
  Tensor packed;
  int64_t panelBytes;

  /// Registers of weights for each register of sums.
  int weightParts() const { return method == DotMethod::Words ? 2 : 1; }
};

MatrixPlan planMatrixProduct(const Target &target, const Program &program, const Kernel &kernel);

} // namespace qc::cpu
