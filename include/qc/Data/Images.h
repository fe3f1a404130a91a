// Turns JPEG and PNG images into a model's input (docs/samples.md).
#pragma once

#include "qc/Tensor/Tensor.h"

namespace qc {

/// value = (pixel - mean) / deviation, for pixels in 0..255. Each list has one entry, or one for
/// each channel in the model's order.
struct Normalization {
  std::vector<float> mean;
  std::vector<float> deviation;
};

/// "imagenet", "unit" (0..1), "signed" (-1..1) or "raw" (0..255).
Result<Normalization> namedNormalization(std::string_view name, bool bgr = false);

/// How an image reaches a size of other proportions.
enum class Fit {
  Stretch,
  Crop,      ///< Keeps the middle.
  Letterbox, ///< Adds black bars.
};

struct ImageSize {
  int64_t width = 0;
  int64_t height = 0;

  bool operator==(const ImageSize &) const = default;
};

struct ImageOptions {
  Normalization normalization;
  bool bgr = false;
  /// For an input whose height or width is free. A fixed size is taken from the input.
  std::optional<ImageSize> size;
  Fit fit = Fit::Stretch;
};

/// The options on one line, for people to read.
std::string describe(const ImageOptions &options);

/// Decodes a JPEG or PNG file's bytes. Layout, channels and size follow `input`.
Result<Tensor> imageToTensor(std::string_view bytes, const Type &input,
                             const ImageOptions &options);

} // namespace qc
