// A dense row-major array with a static type.
#pragma once

#include "qc/Tensor/Type.h"

#include <algorithm>
#include <cstddef>

namespace qc {

/// Copies are cheap: they share their elements until one of them is written.
class Tensor {
public:
  /// A float32 tensor with no elements.
  Tensor();
  /// Filled with zero bytes. `type` is static and has passed Type::verify.
  explicit Tensor(Type type);

  /// Reads `data`, which `owner` keeps alive, in place if it is aligned for the type.
  static Tensor borrow(Type type, const std::byte *data, std::shared_ptr<const void> owner);

  /// `values` fills the shape from the start; elements that it does not reach are zero.
  template <typename T>
  static Tensor of(const Extents &extents, const std::vector<T> &values) {
    Tensor tensor(Type(kindOf<T>, shapeOf(extents)));
    std::copy_n(values.begin(), std::min<int64_t>(values.size(), tensor.size()),
                tensor.mutableValues<T>().begin());
    return tensor;
  }
  template <typename T>
  static Tensor scalar(T value) {
    return of<T>({}, {value});
  }

  const Type &type() const { return type_; }
  ElemKind kind() const { return type_.kind(); }
  Extents extents() const { return type_.extents(); }
  int64_t size() const { return size_; }

  std::span<const std::byte> bytes() const;
  std::span<std::byte> mutableBytes();
  /// `T` must be the C++ type of kind().
  template <typename T>
  std::span<const T> values() const {
    return {reinterpret_cast<const T *>(bytes().data()), static_cast<size_t>(size_)};
  }
  template <typename T>
  std::span<T> mutableValues() {
    return {reinterpret_cast<T *>(mutableBytes().data()), static_cast<size_t>(size_)};
  }
  /// The stored elements of any kind, each converted with static_cast.
  template <typename T>
  std::vector<T> toVector() const {
    return visitKind(kind(), [&](auto zero) {
      auto stored = values<decltype(zero)>();
      return std::vector<T>(stored.begin(), stored.end());
    });
  }

  /// The same bytes under another type, whose byte size is no larger.
  Tensor withType(Type type) const;

  /// Equal types and equal bytes.
  friend bool operator==(const Tensor &a, const Tensor &b);

private:
  Type type_;
  int64_t size_;
  std::shared_ptr<std::byte> storage_;
  bool isBorrowed_ = false;
};

} // namespace qc
