#include "qc/Data/Images.h"

#include "Conversion.h"
#include "ImageDecoding.h"

#include "qc/Data/Pixels.h"

#include <array>
#include <cmath>

// A private copy with no assertions: they wrongly reject the triangle filter at ratios such as 4:3.
#define STBIR_ASSERT(condition) static_cast<void>(0)
#define STB_IMAGE_RESIZE_STATIC
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#include <stb/stb_image_resize.h>

namespace qc {
namespace {

/// Where an input keeps an image.
struct Layout {
  int channels;
  int channelAxis;
  int heightAxis; ///< The width's axis is the next.
};

Result<Layout> layoutOf(const Type &input) {
  int rank = input.rank();
  auto holdsChannels = [&](int axis) { return input.dim(axis) == 1 || input.dim(axis) == 3; };
  if (rank == 3 || rank == 4) {
    int first = rank - 3, last = rank - 1;
    if (holdsChannels(first))
      return Layout{static_cast<int>(input.dim(first).value()), first, first + 1};
    if (holdsChannels(last))
      return Layout{static_cast<int>(input.dim(last).value()), last, first};
    if (rank == 3 && !input.dim(0).isConstant()) // A batch of grey images.
      return Layout{1, 0, 1};
  }
  return invalidInput(
      "the input ", input,
      " is not an image: it needs 1 or 3 channels before or after height and width");
}

Result<ImageSize> targetSize(const Type &input, const Layout &layout, const ImageOptions &options,
                             ImageSize own) {
  const Dim &height = input.dim(layout.heightAxis), &width = input.dim(layout.heightAxis + 1);
  ImageSize wanted = options.size.value_or(own);
  ImageSize size{width.isConstant() ? width.value() : wanted.width,
                 height.isConstant() ? height.value() : wanted.height};
  if (options.size && size != wanted)
    return invalidInput("--resize ", wanted.width, "x", wanted.height, " does not fit the input ",
                        input);
  // With one side fixed, the free one keeps the image's proportions.
  auto scaled = [](int64_t side, double ratio) {
    return std::max<int64_t>(1, std::llround(static_cast<double>(side) * ratio));
  };
  if (!options.size && height.isConstant() && !width.isConstant())
    size.width = scaled(own.width, static_cast<double>(size.height) / own.height);
  if (!options.size && width.isConstant() && !height.isConstant())
    size.height = scaled(own.height, static_cast<double>(size.width) / own.width);
  return size;
}

/// ITU-R BT.601 luma.
Result<Bitmap> toGrey(const Bitmap &rgb) {
  Bitmap grey = QC_TRY(Bitmap::create(rgb.size, 1));
  const uint8_t *pixel = rgb.bytes.data();
  for (uint8_t &luma : grey.bytes) {
    luma = (299 * pixel[0] + 587 * pixel[1] + 114 * pixel[2] + 500) / 1000;
    pixel += 3;
  }
  return grey;
}

/// The largest size within `frame` that has the proportions of `shape`.
ImageSize largestWithin(ImageSize frame, ImageSize shape) {
  auto side = [](int64_t numerator, int64_t denominator, int64_t most) {
    return std::clamp<int64_t>((numerator + denominator / 2) / denominator, 1, most);
  };
  return {side(frame.height * shape.width, shape.height, frame.width),
          side(frame.width * shape.height, shape.width, frame.height)};
}

int64_t offsetOfCentred(ImageSize part, const Bitmap &whole) {
  return whole.offsetOf((whole.size.width - part.width) / 2, (whole.size.height - part.height) / 2);
}

/// Bilinear, and antialiased when it shrinks.
Result<Bitmap> resize(Bitmap source, ImageSize size, Fit fit) {
  if (source.size == size)
    return source;
  Bitmap target = QC_TRY(Bitmap::create(size, source.channels));
  ImageSize from = fit == Fit::Crop ? largestWithin(source.size, size) : source.size;
  ImageSize to = fit == Fit::Letterbox ? largestWithin(size, source.size) : size;
  if (!stbir_resize_uint8_generic(
          &source.bytes[offsetOfCentred(from, source)], from.width, from.height, source.rowBytes(),
          &target.bytes[offsetOfCentred(to, target)], to.width, to.height, target.rowBytes(),
          source.channels, STBIR_ALPHA_CHANNEL_NONE, 0, STBIR_EDGE_CLAMP, STBIR_FILTER_TRIANGLE,
          STBIR_COLORSPACE_LINEAR, nullptr))
    return systemError("out of memory");
  return target;
}

Status checkNormalization(const Normalization &normalization, int channels) {
  for (const std::vector<float> *list : {&normalization.mean, &normalization.deviation})
    if (list->size() != 1 && std::ssize(*list) != channels)
      return invalidInput("the normalization has ", list->size(), " values, and the input has ",
                          channels == 1 ? "1 channel" : "3 channels");
  for (float mean : normalization.mean)
    if (!std::isfinite(mean))
      return invalidInput("the mean ", mean, " is not a finite number");
  for (float deviation : normalization.deviation)
    if (!std::isfinite(deviation) || deviation <= 0)
      return invalidInput("the standard deviation ", deviation, " is not a positive finite number");
  return {};
}

Tensor normalize(const Bitmap &bitmap, int rank, const Layout &layout,
                 const ImageOptions &options) {
  Extents extents(rank, 1);
  extents[layout.channelAxis] = layout.channels;
  extents[layout.heightAxis] = bitmap.size.height;
  extents[layout.heightAxis + 1] = bitmap.size.width;
  Extents strides = denseStrides(extents);
  int64_t pixelStride = strides[layout.heightAxis + 1];

  Tensor tensor(Type(ElemKind::Float32, shapeOf(extents)));
  const auto &[means, deviations] = options.normalization;
  for (int channel = 0; channel < layout.channels; ++channel) {
    float mean = means[channel % means.size()];
    float deviation = deviations[channel % deviations.size()];
    const uint8_t *from = &bitmap.bytes[options.bgr ? layout.channels - 1 - channel : channel];
    float *to = &tensor.mutableValues<float>()[channel * strides[layout.channelAxis]];
    for (int64_t pixel = 0; pixel < bitmap.pixelCount(); ++pixel)
      to[pixel * pixelStride] = (from[pixel * layout.channels] - mean) / deviation;
  }
  return tensor;
}

/// Unnormalized pixels are the codes of a uint8 input, unless its real values are pixels too.
bool takesPixelsAsCodes(const Type &input, const Normalization &normalization) {
  if (!input.isQuantized() || input.kind() != ElemKind::UInt8 ||
      std::ranges::any_of(normalization.mean, [](float mean) { return mean != 0; }) ||
      std::ranges::any_of(normalization.deviation, [](float each) { return each != 1; }))
    return false;
  const Quantization &grid = input.quantization();
  return grid.offsets[0] != 0 || grid.scales[0] < 0.5F;
}

} // namespace

Result<int> channelAxisOfImage(const Type &input, const Normalization &normalization) {
  Layout layout = QC_TRY(layoutOf(input));
  QC_TRY(checkNormalization(normalization, layout.channels));
  // A batch of grey images has no such axis, and needs no change of layout.
  return input.dim(layout.channelAxis).isConstant() ? layout.channelAxis : input.rank() - 1;
}

Result<Normalization> namedNormalization(std::string_view name, bool bgr) {
  if (name == "unit")
    return Normalization{{0}, {255}};
  if (name == "signed")
    return Normalization{{127.5F}, {127.5F}};
  if (name == "raw")
    return Normalization{{0}, {1}};
  if (name != "imagenet")
    return invalidInput(quote(name), " is not one of imagenet, unit, signed and raw");
  Normalization imagenet{{123.675F, 116.28F, 103.53F}, {58.395F, 57.12F, 57.375F}};
  if (bgr) {
    std::ranges::reverse(imagenet.mean);
    std::ranges::reverse(imagenet.deviation);
  }
  return imagenet;
}

std::string describe(const ImageOptions &options) {
  constexpr std::array fitNames = {"stretch", "crop", "letterbox"};
  return concat("--mean ", join(options.normalization.mean, ","), " --std ",
                join(options.normalization.deviation, ","), options.bgr ? " --bgr" : "",
                options.size ? concat(" --resize ", options.size->width, "x", options.size->height)
                             : "",
                " --fit ", fitNames[static_cast<size_t>(options.fit)]);
}

Result<Tensor> imageToTensor(std::string_view bytes, const Type &input,
                             const ImageOptions &options) {
  return guardMemory([&]() -> Result<Tensor> {
    if (input.rank() == 4 && !mayEqual(input.dim(0), 1))
      return unsupported("an image is one sample, but the input ", input, " takes a batch of ",
                         input.dim(0), "; use .npy files");
    Layout layout = QC_TRY(layoutOf(input));
    QC_TRY(checkNormalization(options.normalization, layout.channels));
    Bitmap bitmap = QC_TRY(decodeImage(bytes));
    if (layout.channels == 1)
      bitmap = QC_TRY(toGrey(bitmap));
    ImageSize size = QC_TRY(targetSize(input, layout, options, bitmap.size));
    bitmap = QC_TRY(resize(std::move(bitmap), size, options.fit));
    Tensor values = normalize(bitmap, input.rank(), layout, options);
    if (takesPixelsAsCodes(input, options.normalization))
      values = QC_TRY(convertTo(Type(ElemKind::UInt8, {}), values));
    return convertTo(input, values).within("after normalization");
  });
}

} // namespace qc
