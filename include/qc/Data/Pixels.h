// Inputs that take an image's bytes, for a model that normalizes them by itself.
#pragma once

#include "qc/Data/Images.h"
#include "qc/Graph/Graph.h"

namespace qc {

struct PixelFormat {
  Normalization normalization;
  bool bgr = false;
};

/// Keeps the format in the graph's metadata, for those who feed the model.
void notePixelFormat(Graph &graph, const std::string &input, const PixelFormat &format);
/// Nothing for any other input.
std::optional<PixelFormat> pixelFormatOf(const Graph &graph, ValueId input);

/// How images become the bytes of such an input. `given` may name the model's own normalization or
/// none ("raw"), and any other is an error.
Result<ImageOptions> imageOptionsFor(const PixelFormat &format,
                                     const std::optional<ImageOptions> &given);

/// The axis of an image input that holds its channels. Fails if `normalization` does not fit them.
Result<int> channelAxisOfImage(const Type &input, const Normalization &normalization);

} // namespace qc
