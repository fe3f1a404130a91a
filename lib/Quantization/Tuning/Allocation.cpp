#include "Tuning/Allocation.h"

#include <algorithm>
#include <cmath>
#include <queue>
#include <ranges>

namespace qc {
namespace {

/// See ErrorGoals::leastYield.
constexpr double leastYieldOfPromotion = 12;
/// Of the multiply-adds, unless the limit calls for more. A promotion that adds less than
/// freeShare to a product's time does not count.
constexpr double mostPromoted = 0.1;
constexpr double freeShare = 0.05;

/// What a run costs beside its products, so that no fidelity is spent on saving less than that.
constexpr double cyclesOfCall = 30000;

struct Upgrade {
  /// The error that it removes for each cycle that it adds.
  double rate;
  size_t ladder;
  const Choice *choice;

  bool operator<(const Upgrade &other) const {
    return std::pair(rate, other.ladder) < std::pair(other.rate, ladder);
  }
};

class Allocator {
public:
  Allocator(std::span<const Ladder> ladders, ErrorGoals goals) : ladders_(ladders), goals_(goals) {
    for (const Ladder &ladder : ladders) {
      const Choice &first = *std::ranges::min_element(ladder.choices, {}, [](const Choice &choice) {
        return std::tuple(choice.isPromoted, choice.cycles, choice.error);
      });
      chosen_.push_back(&first);
      cycles_ += first.cycles;
      error_ += first.error;
      spare_ += mostPromoted * ladder.multiplyAdds;
      offer(chosen_.size() - 1, true);
    }
  }

  std::vector<const Choice *> run() && {
    // For each upgrade that only the limit called for, the choice before it.
    std::vector<Upgrade> forced;
    while (!upgrades_.empty()) {
      Upgrade best = upgrades_.top();
      upgrades_.pop();
      bool isWorthIt = pays(best);
      if (isWorthIt || error_ > goals_.limit || goals_.limit == 0) {
        if (!isWorthIt)
          forced.push_back({best.rate, best.ladder, chosen_[best.ladder]});
        take(best);
        offer(best.ladder, true);
      } else if (best.choice->isPromoted) {
        offer(best.ladder, false);
      }
    }
    // The last upgrade may have been so large that earlier ones are not needed.
    for (const Upgrade &undo : std::views::reverse(forced))
      if (goals_.limit > 0 && undo.choice->error > chosen_[undo.ladder]->error &&
          error_ + undo.choice->error - chosen_[undo.ladder]->error <= goals_.limit)
        take(undo);
    return std::move(chosen_);
  }

private:
  void offer(size_t ladder, bool mayPromote) {
    const Choice &now = *chosen_[ladder];
    std::optional<Upgrade> best;
    for (const Choice &choice : ladders_[ladder].choices) {
      double rate = (now.error + now.risk - choice.error - choice.risk) /
                    std::max(choice.cycles - now.cycles, 1.0);
      bool isBetter = choice.error < now.error || (choice.isFloat() && !now.isFloat());
      if (isBetter && (mayPromote || !choice.isPromoted) && (!best || rate > best->rate))
        best = {rate, ladder, &choice};
    }
    if (best)
      upgrades_.push(*best);
  }

  double spentOn(size_t index, const Choice &choice) const {
    const Ladder &ladder = ladders_[index];
    bool counts = choice.isPromoted && choice.cycles > (1 + freeShare) * ladder.choices[0].cycles;
    return counts ? ladder.multiplyAdds : 0;
  }

  bool pays(const Upgrade &upgrade) const {
    double yield = upgrade.rate * cycles_ / error_;
    if (!upgrade.choice->isPromoted)
      return yield >= goals_.leastYield;
    bool fits = spentOn(upgrade.ladder, *upgrade.choice) -
                    spentOn(upgrade.ladder, *chosen_[upgrade.ladder]) <=
                std::max(spare_, 0.0);
    return error_ > goals_.wish && yield >= leastYieldOfPromotion && fits &&
           !upgrade.choice->isFloat();
  }

  void take(const Upgrade &upgrade) {
    const Choice *before = std::exchange(chosen_[upgrade.ladder], upgrade.choice);
    cycles_ += upgrade.choice->cycles - before->cycles;
    error_ += upgrade.choice->error - before->error;
    spare_ -= spentOn(upgrade.ladder, *upgrade.choice) - spentOn(upgrade.ladder, *before);
  }

  std::span<const Ladder> ladders_;
  ErrorGoals goals_;
  std::vector<const Choice *> chosen_;
  std::priority_queue<Upgrade> upgrades_;
  double cycles_ = cyclesOfCall;
  double error_ = 0;
  double spare_ = 0;
};

} // namespace

std::vector<const Choice *> allocate(std::span<const Ladder> ladders, ErrorGoals goals) {
  return Allocator(ladders, goals).run();
}

double errorOf(std::span<const Choice *const> choices) {
  double error = 0;
  for (const Choice *choice : choices)
    error += choice->error;
  return error;
}

} // namespace qc
