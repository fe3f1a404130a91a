// The distribution of a tensor's values, in a form that merges exactly.
#pragma once

#include "qc/Quantization/Parameters.h"

namespace qc {

/// Bin i counts the finite values other than zero in [i, i + 1) * 2^widthExponent. Bins are as
/// narrow as maxBins allows. Widening them only joins neighbours, so the result does not depend on
/// the order in which values arrive, or on how they are split between histograms that are merged.
struct Histogram {
  static constexpr int64_t maxBins = 2048;
  static constexpr int minWidthExponent = -126;
  static constexpr int maxWidthExponent = 127;

  int widthExponent = minWidthExponent;
  int64_t firstBin = 0;
  std::vector<uint64_t> counts; ///< Of firstBin and those after it. The bins always reach zero.
  uint64_t zeros = 0;           ///< Kept apart, because quantizing them costs nothing.
  uint64_t nonFinite = 0;       ///< NaN and infinities.

  void add(std::span<const float> values);
  void merge(const Histogram &other);

  /// Makes room for the finite values in `range`.
  void cover(RealRange range);
  /// add() for values whose finite ones cover() has made room for.
  void addCovered(std::span<const float> values);

  /// The lower end of the bin that counts[position] counts.
  double edge(size_t position) const;
  /// How many finite values there are.
  uint64_t total() const;

  bool operator==(const Histogram &) const = default;
};

} // namespace qc
