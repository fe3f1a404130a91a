// Counting values into bins, and widening the bins.
#include "qc/Quantization/Histogram.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace qc {
namespace {

/// A run of bins of one width.
struct Bins {
  int exponent;
  int64_t first;
  int64_t last;

  Bins widenedTo(int wider) const {
    int shift = std::min(wider - exponent, 63);
    return {wider, first >> shift, last >> shift};
  }
};

Bins binsOf(const Histogram &histogram) {
  int64_t count = std::max<int64_t>(std::ssize(histogram.counts), 1);
  return {histogram.widthExponent, histogram.firstBin, histogram.firstBin + count - 1};
}

/// The narrowest bins that hold both `a` and `b`.
Bins joined(Bins a, Bins b) {
  for (int exponent = std::max(a.exponent, b.exponent);; ++exponent) {
    a = a.widenedTo(exponent);
    b = b.widenedTo(exponent);
    Bins both{exponent, std::min(a.first, b.first), std::max(a.last, b.last)};
    if (both.last - both.first < Histogram::maxBins)
      return both;
  }
}

void addCounts(const Histogram &from, Bins bins, std::vector<uint64_t> &counts) {
  for (int64_t i = 0; i < std::ssize(from.counts); ++i) {
    Bins bin{from.widthExponent, from.firstBin + i, from.firstBin + i};
    counts[bin.widenedTo(bins.exponent).first - bins.first] += from.counts[i];
  }
}

void makeRoom(Histogram &histogram, Bins more) {
  Bins bins = joined(binsOf(histogram), more);
  int64_t count = bins.last - bins.first + 1;
  if (bins.exponent == histogram.widthExponent && count == std::ssize(histogram.counts))
    return;
  std::vector<uint64_t> counts(count);
  addCounts(histogram, bins, counts);
  histogram.widthExponent = bins.exponent;
  histogram.firstBin = bins.first;
  histogram.counts = std::move(counts);
}

} // namespace

void Histogram::cover(RealRange range) {
  double min = std::min(range.min, 0.0F);
  double max = std::max(range.max, 0.0F);
  if (min == max)
    return;
  // Certainly too narrow; makeRoom() widens from here.
  int exponent = std::max(std::ilogb((max - min) / maxBins) - 1, minWidthExponent);
  auto binOf = [&](double x) { return static_cast<int64_t>(std::floor(std::ldexp(x, -exponent))); };
  makeRoom(*this, {exponent, binOf(min), binOf(max)});
}

void Histogram::addCovered(std::span<const float> values) {
  // Values that belong in no bin go to spare slots in turn: half of a Relu's results are zero, and
  // incrementing one counter would make each of them wait for the one before.
  constexpr int spareSlots = 8;
  constexpr int chunk = 512;
  auto binCount = static_cast<int32_t>(counts.size());
  auto first = static_cast<int32_t>(firstBin);
  float binsPerUnit = std::ldexp(1.0F, -widthExponent);
  counts.resize(binCount + spareSlots);
  std::array<int32_t, chunk> slots;
  for (; !values.empty(); values = values.subspan(std::min<size_t>(chunk, values.size()))) {
    auto count = static_cast<int>(std::min<size_t>(chunk, values.size()));
    int32_t finite = 0;
    for (int i = 0; i < count; ++i) {
      bool isFinite = std::isfinite(values[i]);
      float value = isFinite ? values[i] : 0;
      float position = value * binsPerUnit;
      auto bin = static_cast<int32_t>(position);
      // The second term is for a negative value whose position underflows to zero.
      bin -= (position < static_cast<float>(bin)) | ((value < 0) & (position == 0));
      slots[i] = value != 0 ? bin - first : binCount + (i & (spareSlots - 1));
      finite += isFinite;
    }
    nonFinite += count - finite;
    zeros -= count - finite;
    uint64_t *counters = counts.data();
#pragma GCC unroll 4
    for (int i = 0; i < count; ++i)
      ++counters[slots[i]];
  }
  zeros = std::accumulate(counts.begin() + binCount, counts.end(), zeros);
  counts.resize(binCount);
}

void Histogram::add(std::span<const float> values) {
  RealRange range;
  for (float value : values)
    if (std::isfinite(value))
      range = {std::min(range.min, value), std::max(range.max, value)};
  cover(range);
  addCovered(values);
}

void Histogram::merge(const Histogram &other) {
  if (!other.counts.empty()) {
    makeRoom(*this, binsOf(other));
    addCounts(other, binsOf(*this), counts);
  }
  zeros += other.zeros;
  nonFinite += other.nonFinite;
}

double Histogram::edge(size_t position) const {
  return std::ldexp(static_cast<double>(firstBin + static_cast<int64_t>(position)), widthExponent);
}

uint64_t Histogram::total() const { return std::accumulate(counts.begin(), counts.end(), zeros); }

} // namespace qc
