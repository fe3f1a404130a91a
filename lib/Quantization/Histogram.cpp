// Counting values into bins, and widening the bins.
#include "qc/Quantization/Histogram.h"

#include "Vectorized.h"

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

/// Values that belong in no bin go to spare slots in turn: half of a Relu's results are zero, and
/// incrementing one counter would make each of them wait for the one before.
constexpr int spareSlots = 8;
constexpr size_t chunk = 512;

struct Slots {
  float binsPerUnit;
  int32_t firstBin;
  int32_t firstSpare;
};

/// Returns how many of the values are not finite.
QC_VECTORIZED int countChunk(std::span<const float> values, Slots slots, uint64_t *counters) {
  std::array<int32_t, chunk> chosen;
  auto count = static_cast<int>(values.size());
  int notFinite = 0;
  for (int i = 0; i < count; ++i) {
    bool isFinite = std::isfinite(values[i]);
    float value = isFinite ? values[i] : 0;
    float position = value * slots.binsPerUnit;
    auto bin = static_cast<int32_t>(position);
    // The second term is for a negative value whose position underflows to zero.
    bin -= (position < static_cast<float>(bin)) | ((value < 0) & (position == 0));
    chosen[i] = value != 0 ? bin - slots.firstBin : slots.firstSpare + (i & (spareSlots - 1));
    notFinite += !isFinite;
  }
#pragma GCC unroll 8
  for (int i = 0; i < count; ++i)
    ++counters[chosen[i]];
  return notFinite;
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
  auto binCount = static_cast<int32_t>(counts.size());
  Slots slots{std::ldexp(1.0F, -widthExponent), static_cast<int32_t>(firstBin), binCount};
  counts.resize(binCount + spareSlots);
  uint64_t notFinite = 0;
  for (size_t first = 0; first < values.size(); first += chunk)
    notFinite += countChunk(values.subspan(first, std::min(chunk, values.size() - first)), slots,
                            counts.data());
  nonFinite += notFinite;
  zeros = std::accumulate(counts.begin() + binCount, counts.end(), zeros) - notFinite;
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
