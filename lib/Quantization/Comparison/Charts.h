// The pictures of the comparison page, as inline SVG that the page's style sheet colours.
#pragma once

#include "qc/Quantization/Comparison.h"

namespace qc {

/// Text that stays text in an element or a quoted attribute.
std::string htmlText(std::string_view text);

/// Each layer's point links to the element with the id "layer-POSITION".
std::string errorChart(std::span<const LayerComparison> layers);
/// `output` has a drift.
std::string driftChart(const OutputComparison &output);
/// The layer's values under its range.
std::string histogramChart(const LayerComparison &layer);

} // namespace qc
