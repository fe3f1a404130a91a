#include "qc/Tensor/Tensor.h"

#include <cstdlib>
#include <cstring>

namespace qc {
namespace {

// calloc hands out fresh pages without touching them, which a zeroing loop cannot.
std::shared_ptr<std::byte> allocateZeroed(int64_t size) {
  auto *memory = static_cast<std::byte *>(std::calloc(std::max<int64_t>(size, 1), 1));
  if (!memory)
    throw std::bad_alloc();
  return {memory, [](std::byte *owned) { std::free(owned); }};
}

} // namespace

Tensor::Tensor() : Tensor(Type(ElemKind::Float32, {0})) {}

Tensor::Tensor(Type type)
    : type_(std::move(type)), size_(type_.elementCount()),
      storage_(allocateZeroed(type_.byteSize())) {}

Tensor Tensor::borrow(Type type, const std::byte *data, std::shared_ptr<const void> owner) {
  Tensor tensor = Tensor().withType(std::move(type));
  tensor.storage_ = {std::move(owner), const_cast<std::byte *>(data)};
  tensor.isBorrowed_ = true;
  if (reinterpret_cast<uintptr_t>(data) % sizeOf(tensor.kind()) != 0)
    tensor.mutableBytes();
  return tensor;
}

std::span<const std::byte> Tensor::bytes() const {
  return {storage_.get(), static_cast<size_t>(size_ * sizeOf(kind()))};
}

std::span<std::byte> Tensor::mutableBytes() {
  size_t size = bytes().size();
  if (isBorrowed_ || storage_.use_count() > 1) {
    std::shared_ptr<std::byte> own = allocateZeroed(size);
    std::memcpy(own.get(), storage_.get(), size);
    storage_ = std::move(own);
    isBorrowed_ = false;
  }
  return {storage_.get(), size};
}

Tensor Tensor::withType(Type type) const {
  Tensor tensor = *this;
  tensor.type_ = std::move(type);
  tensor.size_ = tensor.type_.elementCount();
  return tensor;
}

bool operator==(const Tensor &a, const Tensor &b) {
  return a.type_ == b.type_ &&
         std::memcmp(a.storage_.get(), b.storage_.get(), a.bytes().size()) == 0;
}

} // namespace qc
