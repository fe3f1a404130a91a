#include "Npy.h"

#include "qc/Support/Arithmetic.h"
#include "qc/Support/Limits.h"

#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <fstream>

namespace qc {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view magic = "\x93NUMPY";
constexpr int64_t maxHeaderSize = 1 << 16;
constexpr int64_t windowSize = 64 << 20;

class FileBytes final : public ByteSource {
public:
  explicit FileBytes(std::ifstream file) : file_(std::move(file)), size_(file_.tellg()) {}

  int64_t size() const override { return size_; }
  Status read(int64_t offset, std::span<std::byte> bytes) override {
    file_.clear();
    if (!file_.seekg(offset).read(reinterpret_cast<char *>(bytes.data()), std::ssize(bytes)))
      return systemError("cannot read ", bytes.size(), " bytes at offset ", offset);
    return {};
  }

private:
  std::ifstream file_;
  int64_t size_;
};

/// "f4" for float32.
std::string typeCodeOf(ElemKind kind) {
  char letter = kind == ElemKind::Bool ? 'b' : isFloat(kind) ? 'f' : isSigned(kind) ? 'i' : 'u';
  return concat(letter, sizeOf(kind));
}

std::string_view skipAny(std::string_view text, std::string_view letters) {
  return text.substr(std::min(text.find_first_not_of(letters), text.size()));
}

/// What follows `key` in the text of a Python dictionary.
std::string_view textAfterKey(std::string_view dictionary, std::string_view key) {
  size_t position = dictionary.find(key);
  return position == std::string_view::npos
             ? std::string_view()
             : skipAny(dictionary.substr(position + key.size()), "'\": ");
}

Status parseElementType(std::string_view text, NpyArray::Header &header) {
  std::string_view descriptor = text.substr(0, text.find_first_of("'\""));
  std::string_view code = skipAny(descriptor, "<>|=");
  header.isSwapped = descriptor.starts_with('>');
  for (int number = 0; number <= static_cast<int>(ElemKind::Float64); ++number) {
    header.kind = static_cast<ElemKind>(number);
    header.elementSize = sizeOf(header.kind);
    if (code == typeCodeOf(header.kind))
      return {};
  }
  return unsupported("its dtype ", quote(descriptor.substr(0, 20)),
                     " is not a bool, an integer or a float of up to 64 bits");
}

std::optional<Extents> parseTuple(std::string_view text) {
  if (!text.starts_with('('))
    return std::nullopt;
  Extents extents;
  // Python 2 wrote an L after each size.
  for (text = skipAny(text, "( "); !text.starts_with(')'); text = skipAny(text, "L, ")) {
    int64_t extent = 0;
    auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), extent);
    if (error != std::errc() || extent < 0)
      return std::nullopt;
    extents.push_back(extent);
    text.remove_prefix(end - text.data());
  }
  return extents;
}

Result<std::string> readText(ByteSource &source, int64_t offset, int64_t size) {
  if (offset + size > source.size())
    return invalidInput("it ends within its .npy header");
  std::string text(size, '\0');
  QC_TRY(source.read(offset, std::as_writable_bytes(std::span(text))));
  return text;
}

Result<NpyArray::Header> readHeader(ByteSource &source) {
  std::string start = QC_TRY(readText(source, 0, magic.size() + 2));
  if (!start.starts_with(magic))
    return invalidInput("it is not in NumPy's .npy format");
  int64_t lengthSize = start[magic.size()] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, QC_TRY(readText(source, start.size(), lengthSize)).data(), lengthSize);
  Error damaged = invalidInput("its .npy header is damaged");
  if (length > maxHeaderSize)
    return damaged;
  std::string dictionary = QC_TRY(readText(source, start.size() + lengthSize, length));

  std::string_view order = textAfterKey(dictionary, "fortran_order");
  std::optional<Extents> extents = parseTuple(textAfterKey(dictionary, "shape"));
  if (!extents || !(order.starts_with("True") || order.starts_with("False")))
    return damaged;
  if (std::ssize(*extents) > limits::maxRank + 1) // A stack has one axis more.
    return unsupported("rank ", extents->size(), " is past the limit of ", limits::maxRank);
  NpyArray::Header header{.isFortranOrder = order.starts_with("True") && extents->size() > 1,
                          .extents = *extents,
                          .dataOffset = std::ssize(start) + lengthSize + length};
  QC_TRY(parseElementType(textAfterKey(dictionary, "descr"), header));
  return header;
}

/// Turns the file's elements, which lie at the start of the tensor's bytes, into the tensor's own.
void decodeInPlace(const NpyArray::Header &header, Tensor &tensor) {
  std::byte *bytes = tensor.mutableBytes().data();
  int64_t size = header.elementSize;
  if (header.isSwapped)
    for (int64_t index = 0; index < tensor.size(); ++index)
      std::reverse(bytes + index * size, bytes + (index + 1) * size);
  if (header.kind == ElemKind::Bool)
    for (std::byte &flag : tensor.mutableBytes())
      flag = static_cast<std::byte>(flag != std::byte{0});
}

} // namespace

Result<std::unique_ptr<ByteSource>> openFileBytes(const std::filesystem::path &path) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  if (!file)
    return systemError(std::generic_category().message(errno));
  return {std::make_unique<FileBytes>(std::move(file))};
}

NpyArray::NpyArray(std::unique_ptr<ByteSource> source, Header header)
    : source_(std::move(source)), header_(std::move(header)),
      rowElements_(extents().empty() ? 1 : product(std::span(extents()).subspan(1))) {}

Result<NpyArray> NpyArray::open(std::unique_ptr<ByteSource> source) {
  Header header = QC_TRY(readHeader(*source));
  int64_t needed = saturatingMul(product(header.extents), header.elementSize);
  int64_t present = source->size() - header.dataOffset;
  if (present != needed)
    return invalidInput(present < needed ? "it is truncated" : "it holds more than one array",
                        ": shape ", toString(shapeOf(header.extents)), " takes ", needed,
                        " bytes, and there are ", present);
  return NpyArray(std::move(source), std::move(header));
}

Result<Tensor> NpyArray::readRows(int64_t firstRow, const Extents &shape) {
  Type type(kind(), shapeOf(shape));
  QC_TRY(type.verify());
  Tensor tensor(type);
  if (tensor.size() == 0)
    return tensor;
  std::span<std::byte> stored = tensor.mutableBytes().first(tensor.size() * header_.elementSize);
  if (header_.isFortranOrder)
    QC_TRY(readFortranRows(firstRow, tensor.size() / rowElements_, stored.data()));
  else
    QC_TRY(
        source_->read(header_.dataOffset + firstRow * rowElements_ * header_.elementSize, stored));
  decodeInPlace(header_, tensor);
  return tensor;
}

Status NpyArray::loadWindow(int64_t firstRow, int64_t rowCount) {
  int64_t size = header_.elementSize;
  int64_t allRows = extents()[0];
  rowCount = std::min(std::max(rowCount, windowSize / (rowElements_ * size)), allRows - firstRow);
  windowRowCount_ = 0;
  window_.reset();
  window_ = std::make_unique_for_overwrite<std::byte[]>(rowCount * rowElements_ * size);
  // The wanted rows of one element lie together. With all rows wanted, those runs touch.
  int64_t runs = rowCount == allRows ? 1 : rowElements_;
  size_t runSize = rowCount * size * (rowElements_ / runs);
  for (int64_t run = 0; run < runs; ++run)
    QC_TRY(source_->read(header_.dataOffset + (run * allRows + firstRow) * size,
                         {window_.get() + run * runSize, runSize}));
  windowFirstRow_ = firstRow;
  windowRowCount_ = rowCount;
  return {};
}

Status NpyArray::readFortranRows(int64_t firstRow, int64_t rowCount, std::byte *out) {
  if (firstRow < windowFirstRow_ || firstRow + rowCount > windowFirstRow_ + windowRowCount_)
    QC_TRY(loadWindow(firstRow, rowCount));

  Extents wanted = extents();
  wanted[0] = rowCount;
  Extents strides = {1, windowRowCount_};
  for (size_t axis = 1; axis + 1 < wanted.size(); ++axis)
    strides.push_back(strides.back() * wanted[axis]);

  int64_t size = header_.elementSize;
  Extents index(wanted.size());
  int64_t position = firstRow - windowFirstRow_;
  for (int64_t element = 0; element < rowCount * rowElements_; ++element) {
    std::memcpy(out + element * size, window_.get() + position * size, size);
    for (size_t axis = wanted.size(); axis-- > 0;) {
      position += strides[axis];
      if (++index[axis] < wanted[axis])
        break;
      position -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return {};
}

std::string serializeNpy(const Tensor &tensor) {
  std::string dictionary =
      concat("{'descr': '", sizeOf(tensor.kind()) == 1 ? '|' : '<', typeCodeOf(tensor.kind()),
             "', 'fortran_order': False, 'shape': (", join(tensor.extents()),
             tensor.type().rank() == 1 ? "," : "", "), }");
  constexpr int64_t prefixSize = magic.size() + 4;
  constexpr int64_t alignment = 64;
  int64_t length = roundUp(prefixSize + std::ssize(dictionary) + 1, alignment) - prefixSize;
  dictionary.resize(length - 1, ' ');
  std::string bytes = concat(magic, '\1', '\0', static_cast<char>(length % 256),
                             static_cast<char>(length / 256), dictionary, '\n');
  bytes.append(reinterpret_cast<const char *>(tensor.bytes().data()), tensor.bytes().size());
  return bytes;
}

} // namespace qc
