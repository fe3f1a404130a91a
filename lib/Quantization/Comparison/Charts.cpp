#include "Charts.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/raw_ostream.h>

#include <cmath>
#include <iomanip>

namespace qc {
namespace {

double tenths(double value) { return std::round(value * 10) / 10; }

/// A round distance between marks, of which about `count` fit in `span`.
int64_t markDistance(double span, double count) {
  for (int64_t power = 1;; power *= 10)
    for (int64_t digit : {1, 2, 5})
      if (digit * power * count >= span)
        return digit * power;
}

/// Ratios in dB against positions from 0 to `last`. An exact value lies on a line of its own.
class Plot {
public:
  Plot(double width, double height, int64_t last, const std::vector<double> &ratios)
      : width_(width), height_(height), last_(last) {
    // A float layer's rounding, at some 140 dB, would squeeze all that matters.
    constexpr double least = -20, most = 80;
    double min = most, max = least;
    for (double ratio : ratios)
      if (ratio < HUGE_VAL) {
        min = std::min(min, std::max(ratio, least));
        max = std::max(max, std::min(ratio, most));
      }
    lowest_ = 10 * std::floor(std::min(min, most - 10) / 10);
    highest_ = std::max(10 * std::ceil(max / 10), lowest_ + 10);
  }

  double x(double position) const {
    return tenths(left + 8 + position / std::max<double>(last_, 1) * (width_ - left - 28));
  }
  double y(double ratio) const {
    double share = (highest_ - std::clamp(ratio, lowest_, highest_)) / (highest_ - lowest_);
    return ratio == HUGE_VAL ? exactY : tenths(top + share * (height_ - top - bottom));
  }

  /// Opens the picture, with its axes.
  std::string start(std::string_view across) const {
    std::string svg =
        concat("<svg class=plot role=img aria-label='SQNR by ", across, "' viewBox='0 0 ", width_,
               " ", height_, "'>", level(HUGE_VAL, "exact"));
    auto distance = static_cast<double>(markDistance(highest_ - lowest_, height_ / 32));
    for (int mark = 0; lowest_ + mark * distance <= highest_; ++mark)
      svg += level(lowest_ + mark * distance, concat(lowest_ + mark * distance, " dB"));
    for (int64_t mark = 0; mark <= last_; mark += markDistance(last_, width_ / 70))
      svg +=
          concat("<text text-anchor=middle x=", x(mark), " y=", height_ - 8, ">", mark, "</text>");
    return svg +
           concat("<text text-anchor=end x=", left - 8, " y=", height_ - 8, ">", across, "</text>");
  }

  std::string line(std::string_view style,
                   const std::vector<std::pair<double, double>> &points) const {
    std::string svg = concat("<polyline class=", style, " points='");
    for (auto [position, ratio] : points)
      svg += concat(x(position), ",", y(ratio), " ");
    return svg + "'/>";
  }

  std::string dot(std::string_view style, double position, double ratio,
                  const std::string &tip) const {
    return concat("<circle class=", style, " r=", last_ > 200 ? 2.5 : 4, " cx=", x(position),
                  " cy=", y(ratio), "><title>", htmlText(tip), "</title></circle>");
  }

private:
  static constexpr double left = 52, top = 36, bottom = 28, exactY = 12;

  std::string level(double ratio, std::string_view label) const {
    return concat("<path class=grid d='M", left, " ", y(ratio), "H", width_,
                  "'/><text text-anchor=end x=", left - 8, " y=", y(ratio) + 4, ">", label,
                  "</text>");
  }

  double width_, height_;
  int64_t last_;
  double lowest_, highest_;
};

} // namespace

std::string htmlText(std::string_view text) {
  std::string quoted =
      quote(llvm::json::isUTF8(text) ? std::string(text) : llvm::json::fixUTF8(text));
  std::string escaped;
  llvm::raw_string_ostream out(escaped);
  llvm::printHTMLEscaped(llvm::StringRef(quoted).drop_front().drop_back(), out);
  return escaped;
}

std::string errorChart(std::span<const LayerComparison> layers) {
  std::vector<double> ratios;
  std::vector<std::pair<double, double>> whole, inherited;
  for (const LayerComparison &layer : layers) {
    ratios.insert(ratios.end(), {layer.sqnr, layer.causedSqnr});
    whole.emplace_back(whole.size(), layer.sqnr);
    inherited.emplace_back(inherited.size(), layer.inheritedSqnr);
  }
  Plot plot(1120, 290, std::ssize(layers) - 1, ratios);
  std::string svg =
      plot.start("layer") + plot.line("inherited", inherited) + plot.line("whole", whole);
  for (size_t i = 0; i < layers.size(); ++i) {
    const LayerComparison &layer = layers[i];
    std::string tip = concat(layer.name, ": causes ", formatDecibels(layer.causedSqnr),
                             ", inherits ", formatDecibels(layer.inheritedSqnr));
    svg += concat(
        "<a href='#layer-", i, "' tabindex=-1>",
        plot.dot(layer.causedSqnr == HUGE_VAL ? "harmless" : "caused", i, layer.causedSqnr, tip),
        "</a>");
  }
  return svg + "</svg>";
}

std::string driftChart(const OutputComparison &output) {
  std::vector<double> ratios;
  std::vector<std::pair<double, double>> points;
  for (auto [first, last, sqnr] : output.drift) {
    ratios.push_back(sqnr);
    points.emplace_back((first + last) / 2.0, sqnr);
  }
  Plot plot(540, 170, output.drift.back().lastStep, ratios);
  std::string svg = plot.start("step") + plot.line("whole", points);
  if (points.size() == 1)
    svg += plot.dot("caused", 0, ratios[0], formatDecibels(ratios[0]));
  return svg + "</svg>";
}

std::string histogramChart(const LayerComparison &layer) {
  constexpr int binCount = 80, binWidth = 3, width = binCount * binWidth, height = 30;
  RealRange range = layer.range.value_or(RealRange());
  double min = std::min<double>(layer.histogram.min, range.min);
  double max =
      std::max<double>(layer.histogram.counts.empty() ? 0 : layer.histogram.max, range.max);
  if (!std::isfinite(max - min) || min == max)
    return "";
  auto x = [&](double value) { return tenths((value - min) / (max - min) * width); };
  std::string svg =
      concat("<svg class=histogram viewBox='-2 0 ", width + 4, " ", height + 12, "'>");
  if (layer.range)
    svg += concat("<path class=range d='M", x(range.min), " 0H", x(range.max), "V", height, "H",
                  x(range.min), "z'/>");
  std::vector<double> counts = layer.histogram.rebinned(min, max, binCount).counts;
  std::array<std::string, 2> bars; // Within the range, and past it.
  // On a logarithmic scale, since the few values that are clipped would not show otherwise.
  double tallest = counts.empty() ? 0 : std::log1p(std::ranges::max(counts));
  for (int i = 0; i < std::ssize(counts); ++i) {
    double middle = (i + 0.5) * binWidth;
    bool isPast =
        layer.clippedShare > 0 && (middle - 1 < x(range.min) || middle + 1 > x(range.max));
    if (counts[i] > 0)
      bars[isPast] += concat("M", middle, " ", height, "v-",
                             std::ceil(std::log1p(counts[i]) / tallest * (height - 2)));
  }
  return svg + concat(std::setprecision(3), "<path class=kept d='", bars[0],
                      "'/><path class=clipped d='", bars[1], "'/><text y=", height + 11, ">", min,
                      "</text><text text-anchor=end x=", width, " y=", height + 11, ">", max,
                      "</text></svg>");
}

} // namespace qc
