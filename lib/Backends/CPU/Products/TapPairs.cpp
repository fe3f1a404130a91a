#include "TapPairs.h"

#include "Depthwise.h"

#include <numeric>

namespace qc::cpu {
namespace {

/// Taps that are further apart get a line each, so that a plane is little longer than its row.
constexpr int64_t maxGap = 4;

struct Line {
  int64_t offset;
  size_t length;
  /// For each row of outputs that reads it, the tap at each multiple of the gap.
  std::map<int, std::vector<int>> taps;
};

class Pairing {
public:
  explicit Pairing(const Depthwise &layer) : layer_(layer), period_(layer.tapsPerRow) {
    int64_t common = std::lcm(layer.tapStride, layer.widthStride);
    if (layer.widthStride > 0 && common != 0 && common <= maxGap * layer.widthStride) {
      gap_ = common / layer.widthStride;
      period_ = std::min(common / std::abs(layer.tapStride), layer.tapsPerRow);
    }
  }

  /// Lines pair only if the same rows read them, and long ones with long ones.
  std::vector<TapPairs::Plane> planes(int rows) const {
    std::map<std::pair<int, int>, std::vector<Line>> byReaders;
    for (const Line &line : lines(rows))
      byReaders[{line.taps.begin()->first, line.taps.rbegin()->first}].push_back(line);
    std::vector<TapPairs::Plane> planes;
    for (auto &[readers, group] : byReaders) {
      std::ranges::sort(group, std::greater(),
                        [](const Line &line) { return std::pair(line.length, -line.offset); });
      for (size_t i = 0; i < group.size(); i += 2)
        planes.push_back(i + 1 < group.size() ? pair(group[i], group[i + 1])
                                              : pairWithItself(group[i]));
    }
    return planes;
  }

private:
  std::vector<Line> lines(int rows) const {
    std::vector<Line> found;
    for (int row = 0; row < rows; ++row)
      for (int64_t tapRow = 0; tapRow < std::ssize(layer_.tapRows); ++tapRow)
        for (int64_t first = 0; first < period_; ++first) {
          std::vector<int> taps;
          for (int64_t tap = first; tap < layer_.tapsPerRow; tap += period_)
            taps.push_back(static_cast<int>(tapRow * layer_.tapsPerRow + tap));
          if (layer_.tapStride < 0)
            std::ranges::reverse(taps);
          int64_t offset = row * layer_.heightStride + layer_.tapRows[tapRow] +
                           taps[0] % layer_.tapsPerRow * layer_.tapStride;
          auto same = std::ranges::find_if(found, [&](const Line &line) {
            return line.offset == offset && line.length == taps.size() && !line.taps.contains(row);
          });
          (same != found.end() ? *same : found.emplace_back(Line{offset, taps.size()})).taps[row] =
              taps;
        }
    return found;
  }

  int64_t shiftOf(size_t position) const { return static_cast<int64_t>(position) * gap_; }

  TapPairs::Plane pair(const Line &longer, const Line &shorter) const {
    size_t late = shorter.length == 0 ? 0 : longer.length - shorter.length;
    TapPairs::Plane plane{{longer.offset, shorter.offset - shiftOf(late) * layer_.widthStride},
                          shiftOf(longer.length - 1),
                          shiftOf(late)};
    for (size_t i = 0; i < longer.length; ++i)
      for (const auto &[row, taps] : longer.taps) {
        bool hasSecond = i >= late && shorter.length > 0;
        plane.terms.push_back(
            {shiftOf(i),
             row,
             {taps[i], hasSecond ? shorter.taps.at(row)[i - late] : TapPairs::noTap}});
      }
    return plane;
  }

  /// The second line is the first, one tap further on. An odd last tap is read from there.
  TapPairs::Plane pairWithItself(const Line &line) const {
    if (line.length == 1)
      return pair(line, {line.offset, 0});
    int64_t reach = shiftOf(line.length - 2);
    TapPairs::Plane plane{{line.offset, line.offset + gap_ * layer_.widthStride}, reach, 0};
    for (size_t i = 0; i < line.length; i += 2)
      for (const auto &[row, taps] : line.taps)
        plane.terms.push_back(i + 1 < line.length
                                  ? TapPairs::Term{shiftOf(i), row, {taps[i], taps[i + 1]}}
                                  : TapPairs::Term{reach, row, {TapPairs::noTap, taps[i]}});
    return plane;
  }

  const Depthwise &layer_;
  int64_t period_;  // In taps: from one to the next on the same line.
  int64_t gap_ = 1; // The same in columns.
};

} // namespace

TapPairs::TapPairs(const Depthwise &layer, int rows)
    : rows(rows), planes(Pairing(layer).planes(rows)) {}

int64_t TapPairs::termCount() const {
  int64_t count = 0;
  for (const Plane &plane : planes)
    count += std::ssize(plane.terms);
  return count;
}

int64_t TapPairs::reach() const {
  int64_t reach = 0;
  for (const Plane &plane : planes)
    reach = std::max(reach, plane.reach);
  return reach;
}

} // namespace qc::cpu
