// The sums of squares that say how far values lie from a reference.
#pragma once

#include "qc/Tensor/Tensor.h"

#include <cmath>

namespace qc {

/// The numbers that a tensor of any type stands for.
std::vector<double> realValues(const Tensor &tensor);

/// `signal` over `noise` in dB, as OutputFidelity::sqnr describes it.
double decibelsOf(double signal, double noise);

struct ErrorSums {
  double signal = 0; ///< The reference, squared.
  double noise = 0;  ///< The difference, squared.
  double energy = 0; ///< The other side, squared.

  /// NaN or an infinity is an infinite error, unless both sides have it. Says if both are finite.
  bool add(double right, double ours) {
    if (!std::isfinite(right) || !std::isfinite(ours)) {
      noise = right == ours || (std::isnan(right) && std::isnan(ours)) ? noise : HUGE_VAL;
      return false;
    }
    *this += {right * right, (ours - right) * (ours - right), ours * ours};
    return true;
  }
  /// The spans are equally long.
  void add(std::span<const float> right, std::span<const float> ours);
  void operator+=(const ErrorSums &more) {
    *this = {signal + more.signal, noise + more.noise, energy + more.energy};
  }

  double sqnr() const { return decibelsOf(signal, noise); }
  /// 1 if there is no error, and otherwise 0 if either side is all zeros or the error is infinite.
  double cosine() const;
};

} // namespace qc
