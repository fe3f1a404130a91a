#include "Energies.h"

#include <algorithm>
#include <cmath>

namespace qc {
namespace {

constexpr int64_t leastValuesPerChannel = 16;
constexpr double leastVariation = 1e-3;
/// The mean over a long sequence hides a few positions that are wholly wrong, such as the speech in
/// a padded clip. So its worst rows are judged too.
constexpr int64_t leastRows = 512;
constexpr int64_t leastRowLength = 64;
constexpr int64_t worstOneIn = 50;
/// A few samples may be alike by chance. Where each gives one row, its error is taken to vary at
/// least this much and a rare one's to be this much greater, in units of the mean. Many rows even
/// both out.
constexpr double leastVariance = 0.25;
constexpr double errorOfRareSample = 5;
/// Fewer samples than this say no less.
constexpr double leastCount = 4;

} // namespace

void Energies::add(const Tensor &reference, const Tensor &actual) {
  std::vector<double> right = realValues(reference);
  std::vector<double> ours = realValues(actual);
  addToChannels(right, reference.extents());
  // Where the size depends on the data, what only one side has is all error.
  right.resize(std::max(right.size(), ours.size()));
  ours.resize(right.size());
  int64_t length = reference.type().rank() > 0 ? reference.extents().back() : 0;
  bool isLong = length >= leastRowLength && reference.size() >= leastRows * length;
  std::vector<ErrorSums> rows;
  ErrorSums &sample = samples_.emplace_back();
  if (reference.size() > 1)
    rowCount_ += static_cast<double>(reference.size()) / std::ranges::max(reference.extents());
  for (size_t first = 0, step = isLong ? length : right.size(); first < right.size();
       first += step) {
    ErrorSums &row = rows.emplace_back();
    for (size_t i = first; i < std::min(first + step, right.size()); ++i)
      if (row.add(right[i], ours[i])) {
        ++count_;
        sum_ += right[i];
      }
    errors_ += row;
    sample += row;
  }
  if (isLong)
    addWorstRows(std::move(rows));
}

void Energies::addWorstRows(std::vector<ErrorSums> rows) {
  double meanSignal = 0;
  for (const ErrorSums &row : rows)
    meanSignal += row.signal / static_cast<double>(rows.size());
  std::ranges::sort(rows, std::greater(),
                    [](const ErrorSums &row) { return std::pair(row.noise, row.signal); });
  for (const ErrorSums &row : std::span(rows).first(rows.size() / worstOneIn))
    worstRows_ += {std::max(row.signal, meanSignal), row.noise};
}

double Energies::judgedSqnr() const {
  double whole = decibelsOf(variation(), errors_.noise);
  if (worstRows_.signal == 0)
    return whole;
  return std::min(whole,
                  decibelsOf(worstRows_.signal * variation() / errors_.signal, worstRows_.noise));
}

// The ratio of the sums has the standard error of its residuals, and Student's t is about 2 + 8 /
// n. Beside that, the next sample is the worst of all with a chance of 1 / (n + 1).
double Energies::assuredSqnr() const {
  if (!std::isnormal(errors_.noise) || !std::isnormal(errors_.signal))
    return judgedSqnr();
  double count = std::max(static_cast<double>(samples_.size()), leastCount);
  double squares = 0;
  for (const ErrorSums &sample : samples_) {
    double residual = sample.noise / errors_.noise - sample.signal / errors_.signal;
    squares += residual * residual;
  }
  double rows = std::max(rowCount_ / static_cast<double>(samples_.size()), 1.0);
  double variance = std::max(squares * count / (count - 1), leastVariance / rows / count);
  double excess = (2 + 8 / count) * std::sqrt(variance) + errorOfRareSample / rows / (count + 1);
  return judgedSqnr() + decibelsOf(1, 1 + excess);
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
