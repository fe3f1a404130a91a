// How constant weights lie in memory for a microkernel, and the arithmetic that it does with them.
//
// A panel holds the weights of a few registers' worth of columns, as rows of 32-bit lanes:
// - a header: where the panel's corrections are, and the starting sums;
// - the steps of each segment. With blocks, a segment has its own starting sums before it and its
//   scales after it. With multipliers, each run has its own after it.
//
// The input is read where it lies. Each output row starts at its own address, and from there all
// rows read the same contiguous segments, so a convolution needs no copy of its patches.
#pragma once

#include "qc/Support/Arithmetic.h"
#include "qc/Tensor/ElemKind.h"

#include <algorithm>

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
inline constexpr int64_t stripColumns = 16;

/// Registers of weights for each register of sums.
constexpr int weightParts(DotMethod method) { return method == DotMethod::WidenedBytes ? 2 : 1; }

enum class WeightStorage {
  Plain,
  /// For bytes: each holds the weights of two steps, the first in its low half, each 8 too high.
  Nibbles,
  /// For words and widened bytes: as bytes, which are widened on their way to a register.
  Bytes,
};

struct PanelFormat {
  DotMethod method;
  bool isFused; ///< One instruction multiplies and adds.
  WeightStorage storage = WeightStorage::Plain;
  /// How many steps are summed in narrow lanes before these are widened: byte pairs from 16 bits to
  /// int32, and words from int32 to float64. It is 0 where the lanes hold the whole sum.
  int64_t runLength = 0;
  int64_t segments = 1;
  int64_t stepsPerSegment = 0;
  bool hasHeader = true;
  /// Each segment is a block with a sum and a scale of its own.
  bool hasBlocks = false;
  /// Weights that would spoil a run are left out of it, and come afterwards as steps of their own.
  /// Each such correction is a plain step's weights and then its place in the input, as an int64.
  bool hasCorrections = false;
  /// Of byte pairs: each lane of a run holds its weights over a common factor, and widening
  /// multiplies by that, which costs nothing.
  bool hasMultipliers = false;
  /// A multiplication takes its input from one lane of a register, so nothing is broadcast.
  bool takesLanes = false;
  /// For bytes that only multiply as int8: the input's top bit is flipped, which takes 128 from it,
  /// and the starting sums make up for that.
  bool flipsInput = false;
  /// For bytes: one instruction does two steps of two rows by two columns.
  bool pairsRows = false;
  /// A panel lies as strips of one register's columns, each like a panel of its own. AVX-512 then
  /// reads the very bytes that 256-bit code does.
  bool isStriped = false;

  /// Words in runs give float64 sums, which hold their integers exactly.
  bool hasWideSums() const { return method == DotMethod::Words && runLength > 0; }
  /// Widening after every step is cheap enough to leave the sums in registers.
  bool keepsSumsInMemory() const { return hasWideSums() || runLength > 1; }
  /// Of what a microkernel leaves in memory.
  ElemKind sumKind() const {
    return hasWideSums()                              ? ElemKind::Float64
           : hasBlocks || method == DotMethod::Floats ? ElemKind::Float32
                                                      : ElemKind::Int32;
  }
  int64_t sumBytes() const { return sizeOf(sumKind()); }
  int64_t weightsPerStep() const {
    return method == DotMethod::Floats ? 1 : method == DotMethod::Words ? 2 : 4;
  }

  // These count bytes for one column.
  int64_t plainStepBytes() const { return stepBytes * weightParts(method); }
  int64_t bytesPerStep() const {
    return storage == WeightStorage::Plain ? plainStepBytes() : plainStepBytes() / 2;
  }
  int64_t multiplierBytes() const { return hasMultipliers ? stepBytes : 0; }
  int64_t headerBytes() const { return !hasHeader ? 0 : stepBytes + (hasBlocks ? 0 : sumBytes()); }
  int64_t segmentBytes() const {
    return stepsPerSegment * bytesPerStep() + runsPerSegment() * multiplierBytes() +
           (hasBlocks ? 2 * stepBytes : 0);
  }
  int64_t columnBytes() const {
    return roundUp(headerBytes() + segments * segmentBytes(), stepBytes);
  }

  int64_t runsPerSegment() const { return runLength > 0 ? ceilDiv(stepsPerSegment, runLength) : 0; }
  int64_t steps() const { return segments * stepsPerSegment; }
};

/// The first row of a header.
struct CorrectionList {
  int64_t start; ///< In bytes from the product's tables.
  int64_t count;
};

} // namespace qc::cpu
