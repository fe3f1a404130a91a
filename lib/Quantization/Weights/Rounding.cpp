// With second moments H = M' D M, errors e cost the sum over k of D[k] * (M e)[k]^2. M is lower
// triangular, so weight k can aim at the value that cancels the errors before it in its own term.
#include "Weights/Rounding.h"

#include "Vectorized.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace qc {
namespace {

using Line = std::vector<float>;

/// One lane of the present run, for each row and each sign.
struct Lane {
  /// Its codes are multiples of this.
  Line multiplier;
  Line positiveRoom, negativeRoom;
  /// What the weights that are still to come would take of the room.
  Line positiveRest, negativeRest;
};

struct Column {
  const float *weights;
  const float *scales;
  float *targets;        ///< What to aim at beyond the weight, and afterwards the error.
  const float *partners; ///< The codes of the pair's first weight, if this is its second.
  float *codes;
  float *noise;
  float importance;
};

QC_VECTORIZED void addToRest(Lane &lane, const float *weights, float sign) {
  float *__restrict positive = lane.positiveRest.data();
  float *__restrict negative = lane.negativeRest.data();
  for (size_t n = 0, width = lane.positiveRest.size(); n < width; ++n) {
    positive[n] += sign * std::max(weights[n], 0.0F);
    negative[n] += sign * std::max(-weights[n], 0.0F);
  }
}

/// A run that would be too large shrinks all its weights of that sign in proportion.
QC_VECTORIZED void roundColumn(Column column, Lane &lane, float lowest, float highest,
                               float pairLimit) {
  const float *__restrict multipliers = lane.multiplier.data();
  float *__restrict positiveRoom = lane.positiveRoom.data();
  float *__restrict negativeRoom = lane.negativeRoom.data();
  const float *__restrict positiveRest = lane.positiveRest.data();
  const float *__restrict negativeRest = lane.negativeRest.data();
  size_t width = lane.positiveRoom.size();
#ifdef __clang__
#pragma clang loop vectorize(assume_safety)
#endif
  for (size_t n = 0; n < width; ++n) {
    float weight = column.weights[n], scale = column.scales[n];
    float target = weight + column.targets[n];
    float roomAbove = positiveRoom[n], roomBelow = negativeRoom[n];
    float restAbove = positiveRest[n], restBelow = negativeRest[n];
    bool isPositive = target > 0;
    float room = isPositive ? roomAbove : roomBelow;
    float size = std::abs(target) / scale;
    float load = std::max(size + (isPositive ? restAbove : restBelow), 1.0F);
    float most = std::min(std::min(room, isPositive ? highest : -lowest),
                          pairLimit - (isPositive ? column.partners[n] : -column.partners[n]));
    float multiplier = multipliers[n];
    float code = multiplier *
                 roundSteps(std::min(size * std::min(room / load, 1.0F), weight == 0 ? 0 : most) /
                            multiplier);
    code -= code > most ? multiplier : 0;
    positiveRoom[n] = roomAbove - (isPositive ? code : 0);
    negativeRoom[n] = roomBelow - (isPositive ? 0 : code);
    code = isPositive ? code : -code;
    column.codes[n] = code;
    column.targets[n] = code * scale - weight;
    column.noise[n] += column.importance * (code * scale - target) * (code * scale - target);
  }
}

class TileRounder {
public:
  TileRounder(WeightTile tile, const CodeGrid &grid, std::span<const float> importance)
      : tile_(std::move(tile)), grid_(grid), importance_(importance), width_(tile_.width),
        depth_(std::ssize(importance)), units_(width_), errors_(tile_.weights.size()),
        codes_(errors_.size()), noise_(width_), zeros_(width_) {
    // In units of a row's largest scale, no square overflows.
    for (size_t i = 0; i < tile_.scales.size(); ++i)
      units_[i % width_] = std::max(units_[i % width_], tile_.scales[i]);
    for (Line *values : {&tile_.weights, &tile_.scales})
      for (size_t first = 0; first < values->size(); first += width_)
        for (int64_t n = 0; n < width_; ++n)
          (*values)[first + n] /= units_[n];
    for (float &scale : tile_.scales)
      scale = std::max(scale, smallestScale);
  }

  void roundWith(const LowerTriangle &moments, int64_t start) {
    for (int64_t first = 0; first < moments.size(); first += LowerTriangle::stripHeight) {
      int64_t end = moments.strideAt(first);
      float *strip = errorsAt(start + first);
      addProduct(strip, width_, {moments.row(first), end}, {errorsAt(start), width_},
                 {end - first, width_, first});
      for (int64_t k = first; k < end; ++k) {
        float *targets = errorsAt(start + k);
        for (int64_t j = first; j < k; ++j)
          addMultiple(targets, moments.row(k)[j], errorsAt(start + j), width_);
        std::transform(targets, targets + width_, targets, std::negate());
        roundAt(start + k);
      }
    }
  }

  /// Spreads what one channel's errors sum to so far over the rest of its window.
  void roundByWindows() {
    Line sums(grid_.inputs < depth_ ? grid_.inputs * width_ : 0);
    for (int64_t k = 0; k < depth_; ++k) {
      float *sum = sums.empty() ? nullptr : &sums[k % grid_.inputs * width_];
      int64_t tapsLeft = depth_ / grid_.inputs - k / grid_.inputs;
      if (sum)
        addMultiple(errorsAt(k), -1.0F / tapsLeft, sum, width_);
      roundAt(k);
      if (sum)
        addMultiple(sum, 1, errorsAt(k), width_);
    }
  }

  RoundedTile finish() && {
    RoundedTile rounded{std::move(codes_)};
    for (int64_t n = 0; n < width_; ++n)
      rounded.noise.push_back(double{noise_[n]} * units_[n] * units_[n]);
    return rounded;
  }

private:
  float *errorsAt(int64_t k) { return &errors_[k * width_]; }
  Lane &laneAt(int64_t k) { return lanes_[laneOf(k)]; }

  float bound() const { return grid_.runLength > 0 ? safeRunSum : HUGE_VALF; }

  void startRun(int64_t k) {
    runEnd_ = grid_.runLength > 0 ? grid_.endOfRun(k, depth_) : depth_;
    for (Lane &lane : lanes_) {
      for (Line *room : {&lane.positiveRoom, &lane.negativeRoom})
        room->assign(width_, bound());
      for (Line *rest : {&lane.positiveRest, &lane.negativeRest})
        rest->assign(width_, 0);
      lane.multiplier.assign(width_, 1);
    }
    for (; grid_.runLength > 0 && k < runEnd_; ++k)
      addToRest(laneAt(k), &tile_.weights[k * width_], 1);
    for (Lane &lane : lanes_)
      for (int64_t n = 0; grid_.runLength > 1 && n < width_; ++n) {
        lane.multiplier[n] =
            grid_.multiplierFor(std::max(lane.positiveRest[n], lane.negativeRest[n]));
        lane.positiveRoom[n] = lane.negativeRoom[n] = safeRunSum * lane.multiplier[n];
      }
  }

  void roundAt(int64_t k) {
    if (k == runEnd_)
      startRun(k);
    const float *weights = &tile_.weights[k * width_];
    if (grid_.runLength > 0)
      addToRest(laneAt(k), weights, -1);
    roundColumn({weights, &tile_.scales[k / tile_.blockSize * width_], errorsAt(k),
                 k % 2 == 1 ? &codes_[(k - 1) * width_] : zeros_.data(), &codes_[k * width_],
                 noise_.data(), importance_[k]},
                laneAt(k), grid_.lowest, grid_.highest, bound());
  }

  WeightTile tile_;
  const CodeGrid &grid_;
  std::span<const float> importance_;
  int64_t width_;
  int64_t depth_;
  Line units_, errors_, codes_, noise_, zeros_;
  std::array<Lane, 2> lanes_;
  int64_t runEnd_ = 0;
};

} // namespace

RoundedTile roundTile(WeightTile tile, const CodeGrid &grid, std::span<const LowerTriangle> blocks,
                      std::span<const float> importance) {
  TileRounder rounder(std::move(tile), grid, importance);
  int64_t start = 0;
  for (const LowerTriangle &block : blocks) {
    rounder.roundWith(block, start);
    start += block.size();
  }
  if (blocks.empty())
    rounder.roundByWindows();
  return std::move(rounder).finish();
}

} // namespace qc
