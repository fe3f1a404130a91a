// Writes a comparison as one HTML page.
#include "Charts.h"
#include "PageAssets.h"

#include <cmath>
#include <iomanip>

namespace qc {
namespace {

constexpr size_t worstCount = 5;

std::string fixed(double value, int decimals) {
  return concat(std::fixed, std::setprecision(decimals), value);
}

std::string note(const std::string &text) { return concat("<small>", htmlText(text), "</small>"); }

/// `key` is what the column sorts by.
std::string cell(double key, const std::string &html, bool isWorst = false) {
  return concat("<td data-key=", std::clamp(key, -1e9, 1e9), isWorst ? " class=worst>" : ">", html);
}

std::string outputTable(const Comparison &comparison) {
  std::string html = "<h2>Outputs</h2><table><tr><th class=text>output<th>SQNR, dB"
                     "<th title='The worst part against its variation, which --min-sqnr judges'>"
                     "judged, dB<th>cosine<th>largest error<th>worst sample, dB";
  for (const OutputComparison &output : comparison.outputs)
    html += concat(std::setprecision(3), "<tr><td class=name>", htmlText(output.name), "<td><b>",
                   formatDecibels(output.sqnr), "</b><td>", formatDecibels(output.judgedSqnr),
                   output.worstPart == output.name ? "" : note(output.worstPart), "<td>",
                   fixed(output.cosine, 6), "<td>", output.largestError, "<td>",
                   formatDecibels(output.worstSampleSqnr), note(output.worstSample));
  return html + "</table>\n";
}

std::string topOne(const Comparison &comparison) {
  if (!comparison.topOne)
    return "";
  auto share = [&](int64_t count) {
    return fixed(100.0 * count / comparison.sampleCount, 2) + "%";
  };
  return concat("<p>Top-1 is <b>", share(comparison.topOne->floatCorrect), "</b> in float and <b>",
                share(comparison.topOne->quantizedCorrect), "</b> quantized. The models agree on ",
                share(comparison.topOne->agreeing), " of the samples.</p>\n");
}

std::string drifts(const Comparison &comparison) {
  std::string html;
  for (const OutputComparison &output : comparison.outputs)
    if (!output.drift.empty())
      html += concat("<figure><figcaption class=name>", htmlText(output.name), "</figcaption>",
                     driftChart(output), "</figure>\n");
  return html.empty() ? ""
                      : concat("<h2>Drift along a stream</h2><div class=drifts>", html, "</div>");
}

std::string network(const Comparison &comparison) {
  std::vector<std::string> links;
  for (const LayerComparison *layer : comparison.worstLayers(worstCount))
    links.push_back(concat("<a href='#layer-", layer - comparison.layers.data(), "'>",
                           htmlText(layer->name), "</a>&nbsp;", formatDecibels(layer->causedSqnr)));
  return concat(
      "<h2>Error through the network</h2><p class=note><span class=key></span>whole"
      "<span class='key inherited'></span>inherited from its inputs"
      "<span class='key caused'></span>caused by the layer</p>",
      errorChart(comparison.layers),
      links.empty() ? "" : concat("<p class=name>The worst layers are ", join(links), ".</p>\n"));
}

std::string layerRow(const LayerComparison &layer, size_t position, bool isWorst) {
  std::string range;
  if (layer.range)
    range = concat(std::setprecision(3), "codes span ", layer.range->min, " to ", layer.range->max,
                   "; ");
  return concat(
      "<tr id=layer-", position, ">", cell(position, concat(position)), "<td class=name>",
      htmlText(layer.name), note(formatOps(layer) + (layer.isRescaled ? ", rescaled" : "")),
      "<td class=text>", htmlText(layer.precision),
      cell(layer.causedSqnr, formatDecibels(layer.causedSqnr), isWorst),
      cell(layer.inheritedSqnr, formatDecibels(layer.inheritedSqnr)),
      cell(layer.sqnr, formatDecibels(layer.sqnr)), cell(1 - layer.cosine, fixed(layer.cosine, 5)),
      cell(layer.clippedShare, layer.range ? htmlText(formatShare(layer.clippedShare)) : ""),
      cell(layer.seconds, layer.seconds > 0 ? fixed(1e3 * layer.seconds, 3) : ""), "<td title='",
      range, htmlText(formatShare(layer.zeroShare)), " are zero, and not drawn'>",
      histogramChart(layer), "\n");
}

std::string layerTable(const Comparison &comparison) {
  auto head = [](std::string_view title, std::string_view firstOrder, std::string_view more = "") {
    return concat("<th data-first=", firstOrder, more, "><button>", title, "</button>");
  };
  std::string html =
      concat("<h2>Layers</h2><input id=filter type=search aria-label=Filter "
             "placeholder='Filter by name, op or precision'><table id=layers><thead><tr>",
             head("#", "ascending", " aria-sort=ascending"),
             "<th class=text>tensor<th class=text>precision", head("causes, dB", "ascending"),
             head("inherits, dB", "ascending"), head("whole, dB", "ascending"),
             head("cosine", "descending"), head("clipped", "descending"), head("ms", "descending"),
             "<th class=text>values (log scale) under the range<tbody>\n");
  std::vector<const LayerComparison *> worst = comparison.worstLayers(worstCount);
  for (size_t i = 0; i < comparison.layers.size(); ++i)
    html += layerRow(comparison.layers[i], i, std::ranges::count(worst, &comparison.layers[i]) > 0);
  return html + concat("</table><script>", pageScript, "</script>\n");
}

} // namespace

std::string comparisonPage(const Comparison &comparison, const std::string &referenceName,
                           const std::string &quantizedName) {
  std::string title = concat(htmlText(quantizedName), " against ", htmlText(referenceName));
  return concat(
      "<!DOCTYPE html>\n<html lang=en><meta charset=utf-8>"
      "<meta name=viewport content='width=device-width'>"
      "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; "
      "style-src 'unsafe-inline'; script-src 'unsafe-inline'\"><title>",
      title, "</title><style>", pageStyle, "</style>\n<h1>", title, "</h1><p class=note>On ",
      comparison.sampleCount, comparison.sampleCount == 1 ? " sample" : " samples",
      ". Errors are in dB below the float model's values: higher is better, and 6 dB more is "
      "half the error.</p>\n",
      topOne(comparison), outputTable(comparison), drifts(comparison),
      comparison.layers.empty() ? "" : network(comparison) + layerTable(comparison), "</html>\n");
}

} // namespace qc
