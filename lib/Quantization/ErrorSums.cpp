#include "ErrorSums.h"

#include "Vectorized.h"

#include "qc/Tensor/Codes.h"

#include <array>

namespace qc {
namespace {

constexpr size_t laneCount = 64;
using LaneSums = std::array<double, laneCount>;

QC_VECTORIZED void addToLanes(const float *right, const float *ours, size_t count,
                              double *__restrict signals, double *__restrict noises,
                              double *__restrict energies) {
  for (size_t i = 0; i < count; ++i) {
    double a = right[i], b = ours[i];
    signals[i] += a * a;
    noises[i] += (b - a) * (b - a);
    energies[i] += b * b;
  }
}

} // namespace

std::vector<double> realValues(const Tensor &tensor) {
  return (tensor.type().isQuantized() ? dequantizeTensor(tensor) : tensor).toVector<double>();
}

double decibelsOf(double signal, double noise) {
  if (noise == 0)
    return HUGE_VAL;
  return noise == HUGE_VAL ? -HUGE_VAL : 10 * std::log10(signal / noise);
}

void ErrorSums::add(std::span<const float> right, std::span<const float> ours) {
  LaneSums signals{}, noises{}, energies{};
  for (size_t first = 0; first < right.size(); first += laneCount)
    addToLanes(&right[first], &ours[first], std::min(laneCount, right.size() - first),
               signals.data(), noises.data(), energies.data());
  ErrorSums sums;
  for (size_t lane = 0; lane < laneCount; ++lane)
    sums += {signals[lane], noises[lane], energies[lane]};
  if (std::isfinite(sums.noise))
    return *this += sums;
  for (size_t i = 0; i < right.size(); ++i)
    add(right[i], ours[i]);
}

double ErrorSums::cosine() const {
  if (noise == 0)
    return 1;
  double cosine = (signal + energy - noise) / (2 * std::sqrt(signal) * std::sqrt(energy));
  return std::isfinite(cosine) ? std::clamp(cosine, -1.0, 1.0) : 0;
}

} // namespace qc
