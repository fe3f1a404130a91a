// Winograd's F(m, 3) along one axis: m outputs of three taps from m + 2 products, in integers.
//
// The usual matrices are scaled to have no fractions, so each output comes out times `factor`. The
// input's transform stays within 16 bits for bytes, and the output's works modulo 2^32.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace qc::cpu {

/// A `Number` has +, - and <<.
struct WinogradAxis {
  int outputs; ///< 2 or 4.

  int points() const { return outputs + 2; }
  int factor() const { return outputs == 2 ? 2 : 24; }
  /// The most by which a transformed weight exceeds the largest tap.
  int weightGrowth() const { return outputs == 2 ? 3 : 12; }
  /// Each output has this point's product in it once.
  static constexpr int commonPoint = 1;

  std::array<int32_t, 3> weightFactors(int point) const {
    using Row = std::array<int32_t, 3>;
    constexpr std::array<Row, 4> ofTwo = {{{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}}};
    // The last row is a quarter of its share, to fit 16 bits. The output's transform makes that up.
    constexpr std::array<Row, 6> ofFour = {
        {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4}, {1, 2, 4}, {1, -2, 4}, {0, 0, 6}}};
    return outputs == 2 ? ofTwo[point] : ofFour[point];
  }

  template <typename Number>
  std::vector<Number> transformInput(const std::vector<Number> &x) const {
    if (outputs == 2)
      return {x[0] - x[2], x[1] + x[2], x[2] - x[1], x[1] - x[3]};
    Number even = x[4] - x[2];
    Number odd = x[3] - x[1];
    Number farEven = x[4] - (x[2] << 2);
    Number farOdd = x[3] - (x[1] << 2);
    Number twiceOdd = odd << 1;
    return {((x[0] - x[2]) << 2) + even,
            farEven + farOdd,
            farEven - farOdd,
            even + twiceOdd,
            even - twiceOdd,
            x[5] - x[3] - (odd << 2)};
  }

  template <typename Number>
  std::vector<Number> transformOutput(const std::vector<Number> &p) const {
    if (outputs == 2)
      return {p[0] + p[1] + p[2], p[1] - p[2] - p[3]};
    Number nearSum = p[1] + p[2];
    Number nearDifference = p[1] - p[2];
    Number farSum = p[3] + p[4];
    Number farDifference = (p[3] - p[4]) << 1;
    return {p[0] + nearSum + farSum, nearDifference + farDifference, nearSum + (farSum << 2),
            nearDifference + ((farDifference + p[5]) << 2)};
  }
};

} // namespace qc::cpu
