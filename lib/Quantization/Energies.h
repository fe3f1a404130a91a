// The sums of squares behind a signal-to-noise ratio.
#pragma once

#include "ErrorSums.h"

namespace qc {

class Energies {
public:
  /// Either may be quantized.
  void add(const Tensor &reference, const Tensor &actual);

  /// The reference's energy about its mean, which is a mean for each channel where each sample has
  /// many values in one. It is at least a thousandth of the energy, so that a result which is meant
  /// to be nearly constant can pass.
  double variation() const;

  /// In dB. See OutputFidelity.
  double sqnr() const { return errors_.sqnr(); }
  double judgedSqnr() const;
  double assuredSqnr() const;

private:
  /// Sums for each position along an axis that may hold channels.
  struct Channels {
    std::vector<double> sums;
    bool areSteady = true;
  };

  void addToChannels(std::span<const double> values, const Extents &extents);

  void addWorstRows(std::vector<ErrorSums> rows);

  double sampleCount_ = 0;
  double rowCount_ = 0;
  double count_ = 0;
  double sum_ = 0;
  ErrorSums errors_;
  std::vector<ErrorSums> samples_;
  /// Of the rows with the most error in each long sample. No row's signal counts as below the mean.
  ErrorSums worstRows_;
  /// Along axis 1, and along the last.
  std::array<Channels, 2> channels_;
};

} // namespace qc
