#include "ImageDecoding.h"

#include "qc/Support/Arithmetic.h"
#include "qc/Support/Limits.h"

#include <libexif/exif-data.h>
#include <spng.h>
#include <turbojpeg.h>

using namespace std::literals;

namespace qc {
namespace {

const uint8_t *dataOf(std::string_view bytes) {
  return reinterpret_cast<const uint8_t *>(bytes.data());
}

/// EXIF's code from 1 (as stored) to 8, from a JPEG file or a bare EXIF block.
int orientationIn(std::string_view bytes) {
  std::unique_ptr<ExifData, void (*)(ExifData *)> exif(
      exif_data_new_from_data(dataOf(bytes), bytes.size()), exif_data_unref);
  const ExifEntry *entry =
      exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (!entry || entry->format != EXIF_FORMAT_SHORT || entry->size < sizeof(ExifShort))
    return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
}

Result<Bitmap> turnUpright(Bitmap stored, int orientation) {
  if (orientation < 2 || orientation > 8)
    return stored;
  bool swapsAxes = orientation >= 5;
  bool mirrorsX = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  bool mirrorsY = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  auto [width, height] = stored.size;
  Bitmap upright =
      QC_TRY(Bitmap::create(swapsAxes ? ImageSize{height, width} : stored.size, stored.channels));
  for (int64_t y = 0; y < height; ++y)
    for (int64_t x = 0; x < width; ++x) {
      int64_t from = stored.offsetOf(mirrorsX ? width - 1 - x : x, mirrorsY ? height - 1 - y : y);
      int64_t to = swapsAxes ? upright.offsetOf(y, x) : upright.offsetOf(x, y);
      std::copy_n(&stored.bytes[from], stored.channels, &upright.bytes[to]);
    }
  return upright;
}

/// JPEG files hold inks inverted, so 255 is white paper.
Result<Bitmap> inksToRgb(const Bitmap &inks) {
  Bitmap rgb = QC_TRY(Bitmap::create(inks.size, 3));
  for (int64_t pixel = 0; pixel < inks.pixelCount(); ++pixel)
    for (int channel = 0; channel < 3; ++channel)
      rgb.bytes[pixel * 3 + channel] =
          (inks.bytes[pixel * 4 + channel] * inks.bytes[pixel * 4 + 3] + 127) / 255;
  return rgb;
}

Result<Bitmap> decodeJpeg(std::string_view bytes) {
  std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  auto damaged = [&] {
    return invalidInput("it is not a sound JPEG image (", tjGetErrorStr2(decoder.get()), ")");
  };
  int width = 0, height = 0, subsampling = 0, colorSpace = 0;
  if (tjDecompressHeader3(decoder.get(), dataOf(bytes), bytes.size(), &width, &height, &subsampling,
                          &colorSpace) != 0)
    return damaged();

  bool hasInks = colorSpace == TJCS_CMYK || colorSpace == TJCS_YCCK;
  Bitmap bitmap = QC_TRY(Bitmap::create({width, height}, hasInks ? 4 : 3));
  // A truncated file is only a warning, and its missing part would come out grey.
  constexpr int flags = TJFLAG_STOPONWARNING | TJFLAG_LIMITSCANS | TJFLAG_ACCURATEDCT;
  if (tjDecompress2(decoder.get(), dataOf(bytes), bytes.size(), bitmap.bytes.data(), width, 0,
                    height, hasInks ? TJPF_CMYK : TJPF_RGB, flags) != 0)
    return damaged();
  if (hasInks)
    bitmap = QC_TRY(inksToRgb(bitmap));
  return turnUpright(std::move(bitmap), orientationIn(bytes));
}

Status pngStatus(int code) {
  return code == 0 ? Status()
                   : invalidInput("it is not a sound PNG image (", spng_strerror(code), ")");
}

Result<Bitmap> decodePng(std::string_view bytes) {
  std::unique_ptr<spng_ctx, void (*)(spng_ctx *)> decoder(spng_ctx_new(0), spng_ctx_free);
  spng_ihdr header{};
  QC_TRY(pngStatus(spng_set_png_buffer(decoder.get(), bytes.data(), bytes.size())));
  QC_TRY(pngStatus(spng_get_ihdr(decoder.get(), &header)));
  Bitmap bitmap = QC_TRY(Bitmap::create({header.width, header.height}, 3));
  QC_TRY(pngStatus(spng_decode_image(decoder.get(), bitmap.bytes.data(), bitmap.bytes.size(),
                                     SPNG_FMT_RGB8, 0)));
  spng_exif exif{};
  if (spng_get_exif(decoder.get(), &exif) != 0)
    return bitmap;
  return turnUpright(std::move(bitmap), orientationIn("Exif\0\0"s.append(exif.data, exif.length)));
}

} // namespace

Result<Bitmap> Bitmap::create(ImageSize size, int channels) {
  int64_t pixels = saturatingMul(size.width, size.height);
  if (size.width < 1 || size.height < 1 || pixels > limits::maxImagePixels)
    return unsupported("an image of ", size.width, "x", size.height, " is not within 1 to ",
                       limits::maxImagePixels, " pixels");
  return Bitmap{size, channels, std::vector<uint8_t>(pixels * channels)};
}

Result<Bitmap> decodeImage(std::string_view bytes) {
  if (bytes.starts_with("\xff\xd8"))
    return decodeJpeg(bytes);
  if (bytes.starts_with("\x89PNG"))
    return decodePng(bytes);
  return invalidInput("it is not a JPEG or PNG image");
}

} // namespace qc
