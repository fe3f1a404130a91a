// Chooses each product's format: the fastest set that is good enough.
#pragma once

#include "qc/Backends/ProductCosts.h"

#include <cmath>
#include <span>

namespace qc {

struct Choice {
  ProductFormat format;
  bool scalesRows = false;
  /// It has more bits than were asked for.
  bool isPromoted = false;
  /// Static estimates, for one run of the model. See Sensitivity for the error.
  double cycles = 0;
  double error = 0;
  /// The error that a sample far past the range would bring, times its chance. No check on a few
  /// samples shows it, so it only ranks the choices.
  double risk = 0;

  bool isFloat() const { return format.inputBits == 32; }
};

/// What one product may become. There is a choice that is not promoted.
struct Ladder {
  double multiplyAdds;
  std::vector<Choice> choices;
  /// See ProductRecipe.
  int32_t rowOffset = 0;
};

struct ErrorGoals {
  /// Any cost is paid to get under this.
  double limit = HUGE_VAL;
  /// Above this, products are promoted where that is a bargain.
  double wish = HUGE_VAL;
  /// By how many percent the squared error must fall for each percent of time. At 10, half the
  /// error is worth 15% more time.
  double leastYield = 10;
};

/// One for each ladder. Unless the limit calls for more, time is spent where each percent of it
/// buys enough fidelity.
std::vector<const Choice *> allocate(std::span<const Ladder> ladders, ErrorGoals goals);

double errorOf(std::span<const Choice *const> choices);

} // namespace qc
