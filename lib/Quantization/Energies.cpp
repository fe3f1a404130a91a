#include "Energies.h"

#include <cmath>

namespace qc {
namespace {

constexpr int64_t leastValuesPerChannel = 16;
constexpr double leastVariation = 1e-3;

} // namespace

void Energies::add(const Tensor &reference, const Tensor &actual) {
  std::vector<double> right = realValues(reference);
  std::vector<double> ours = realValues(actual);
  addToChannels(right, reference.extents());
  // Where the size depends on the data, what only one side has is all error.
  right.resize(std::max(right.size(), ours.size()));
  ours.resize(right.size());
  for (size_t i = 0; i < right.size(); ++i)
    if (errors_.add(right[i], ours[i])) {
      ++count_;
      sum_ += right[i];
    }
}

void Energies::addToChannels(std::span<const double> values, const Extents &extents) {
  if (extents.size() < 2 || values.empty())
    return;
  ++sampleCount_;
  for (bool isLast : {false, true}) {
    auto &[sums, areSteady] = channels_[isLast];
    size_t axis = isLast ? extents.size() - 1 : 1;
    int64_t count = extents[axis];
    areSteady &= sums.empty() || std::ssize(sums) == count;
    sums.resize(count);
    int64_t run = denseStrides(extents)[axis];
    for (const double *next = values.data(); areSteady && next < values.data() + values.size();)
      for (double &sum : sums)
        for (const double *end = next + run; next < end; ++next)
          sum += std::isfinite(*next) ? *next : 0;
  }
}

double Energies::variation() const {
  double constant = count_ > 0 ? sum_ * sum_ / count_ : 0;
  for (const auto &[sums, areSteady] : channels_) {
    double perChannel = count_ / static_cast<double>(sums.size());
    double energy = 0;
    for (double sum : sums)
      energy += sum * sum / perChannel;
    if (areSteady && perChannel >= leastValuesPerChannel * sampleCount_)
      constant = std::max(constant, energy);
  }
  return std::max(errors_.signal - constant, leastVariation * errors_.signal);
}

} // namespace qc
