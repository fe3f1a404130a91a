// JPEG and PNG files as pixels.
#pragma once

#include "qc/Data/Images.h"

namespace qc {

/// Rows from the top, with the 8-bit channels of a pixel together.
struct Bitmap {
  ImageSize size;
  int channels;
  std::vector<uint8_t> bytes;

  /// All black. Refuses sizes that are empty or huge.
  static Result<Bitmap> create(ImageSize size, int channels);

  int64_t pixelCount() const { return size.width * size.height; }
  int64_t rowBytes() const { return size.width * channels; }
  int64_t offsetOf(int64_t x, int64_t y) const { return y * rowBytes() + x * channels; }
};

/// RGB, the right way up. The format is told from the bytes, since files are often misnamed.
Result<Bitmap> decodeImage(std::string_view bytes);

} // namespace qc
