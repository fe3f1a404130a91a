// The arithmetic and the tiles with which a contraction runs as a matrix product.
#pragma once

#include "Target.h"
#include "qc/Tensor/Dim.h"

namespace qc::cpu {

/// What one step does to a register of sums. It takes 4 bytes of each input row.
enum class DotMethod {
  Floats,
  /// One instruction multiplies four bytes and adds them.
  Bytes,
  /// Byte products are added in pairs in 16 bits, which the weights must prove safe for any input.
  BytePairs,
  /// Bytes are widened to 16 bits first, which is exact for all weights.
  WidenedBytes,
  /// The input has 16 bits already.
  Words,
};

inline constexpr int64_t stepBytes = 4;

/// Registers of weights for each register of sums.
constexpr int weightParts(DotMethod method) { return method == DotMethod::WidenedBytes ? 2 : 1; }

struct MatrixTiling {
  /// The sums that stay in registers: this many rows by one panel of columns.
  int tileRows;
  int panelVectors;
  int64_t panelColumns;
  /// The panels whose weights stay in the cache while all rows pass.
  int64_t panelsPerBlock;
};

struct MatrixProblem {
  DotMethod method;
  Dim rows;
  Dim columns;
  int64_t bytesPerColumn; ///< Of the weights.
  int extraRegisters;     ///< Beyond those that the method always needs.
};

MatrixTiling chooseTiling(const Target &target, const MatrixProblem &problem);

} // namespace qc::cpu
