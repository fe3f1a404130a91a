#include "qc/Data/Pixels.h"

#include <iomanip>
#include <sstream>

namespace qc {
namespace {

std::string keyOf(const std::string &input) { return "qc.pixels." + input; }

bool normalizesAlike(const Normalization &a, const Normalization &b) {
  auto at = [](const std::vector<float> &list, size_t c) { return list[c % list.size()]; };
  for (size_t c = 0; c < 3; ++c)
    if (b.mean.empty() || b.deviation.empty() || at(a.mean, c) != at(b.mean, c) ||
        at(a.deviation, c) != at(b.deviation, c))
      return false;
  return true;
}

} // namespace

/// "rgb", then each channel's mean and deviation.
void notePixelFormat(Graph &graph, const std::string &input, const PixelFormat &format) {
  const auto &[means, deviations] = format.normalization;
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << std::setprecision(9) << (format.bgr ? "bgr" : "rgb");
  for (size_t c = 0; c < std::max(means.size(), deviations.size()); ++c)
    text << ' ' << means[c % means.size()] << ' ' << deviations[c % deviations.size()];
  graph.metadata[keyOf(input)] = text.str();
}

std::optional<PixelFormat> pixelFormatOf(const Graph &graph, ValueId input) {
  auto found = graph.metadata.find(keyOf(graph.value(input).name));
  if (found == graph.metadata.end() || graph.type(input).kind() != ElemKind::UInt8)
    return {};
  std::istringstream text(found->second);
  text.imbue(std::locale::classic());
  std::string order;
  text >> order;
  PixelFormat format{.bgr = order == "bgr"};
  for (float mean = 0, deviation = 0; text >> mean >> deviation;) {
    format.normalization.mean.push_back(mean);
    format.normalization.deviation.push_back(deviation);
  }
  return format.normalization.mean.empty() ? std::nullopt : std::optional(format);
}

Result<ImageOptions> imageOptionsFor(const PixelFormat &format,
                                     const std::optional<ImageOptions> &given) {
  const Normalization raw{{0}, {1}};
  ImageOptions options = given.value_or(ImageOptions{raw});
  if (!normalizesAlike(format.normalization, options.normalization) &&
      !normalizesAlike(raw, options.normalization))
    return invalidInput("the model normalizes pixels by itself, with mean ",
                        join(format.normalization.mean, ","), " and deviation ",
                        join(format.normalization.deviation, ","), "; pass --preprocess raw");
  if (options.bgr && !format.bgr)
    return invalidInput("the model takes pixels with red first, so --bgr does not apply");
  options.normalization = raw;
  options.bgr = format.bgr;
  return options;
}

} // namespace qc
