// Pairs up the taps of a depthwise convolution, so that one instruction multiplies two of them.
//
// A line is a place in the input that moves along with the output's column. The taps of one row of
// the window read the same line, a column or more apart. A plane interleaves two lines, once for
// each column, and every tap that lies on them then reads it. A 3x3 window takes five pairs, and
// two rows of outputs share three planes.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace qc::cpu {

struct Depthwise;

struct TapPairs {
  static constexpr int noTap = -1;

  /// One multiplication for each output in a row.
  struct Term {
    int64_t shift; ///< How many columns ahead of the output it reads the plane.
    int row;
    std::array<int, 2> taps; ///< One may be noTap, which has a weight of zero.
  };

  struct Plane {
    std::array<int64_t, 2> offsets; ///< Of its lines, in elements from the first tap.
    /// The first line is read at shifts from 0 to `reach`. The second may be shorter, and is then
    /// outside the input before `secondStart`.
    int64_t reach;
    int64_t secondStart;
    std::vector<Term> terms; ///< By shift.
  };

  /// For `rows` neighbouring rows of outputs, 1 or 2.
  TapPairs(const Depthwise &layer, int rows);

  int64_t termCount() const;
  int64_t reach() const;

  int rows;
  std::vector<Plane> planes;
};

} // namespace qc::cpu
