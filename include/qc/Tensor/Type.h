// The type of a value: element kind, shape and, if it is quantized, what its codes mean.
#pragma once

#include "qc/Support/Error.h"
#include "qc/Tensor/Dim.h"
#include "qc/Tensor/ElemKind.h"

#include <optional>

namespace qc {

/// real = scale * (code - offset), where the real value is a float32.
struct Quantization {
  ElemKind storage = ElemKind::Int8;
  std::vector<float> scales;
  std::vector<int32_t> offsets; ///< As many as scales.
  std::optional<int> axis;      ///< Along which the parameters vary; none for one pair per tensor.
  int64_t blockSize = 1;        ///< How many neighbours along `axis` share a pair.
  /// Whether each position on the other axes has pairs of its own too. They then lie row-major, in
  /// the tensor's shape with one entry for each block along `axis`.
  bool isBlocked = false;
  /// Codes of a constant that take 4 bits in files and kernels, though a Tensor keeps them in 8.
  bool isFourBit = false;

  int64_t lowestCode() const { return isFourBit ? lowestOf(storage) / 16 : lowestOf(storage); }
  int64_t highestCode() const { return isFourBit ? highestOf(storage) / 16 : highestOf(storage); }
  /// The shape in which the pairs lie, for a tensor of this shape: 1 where they do not vary.
  Shape pairShape(const Shape &shape) const;

  static Quantization perTensor(ElemKind storage, float scale, int32_t offset);
  static Quantization perAxis(ElemKind storage, int axis, std::vector<float> scales,
                              std::vector<int32_t> offsets, int64_t blockSize = 1);

  bool operator==(const Quantization &) const = default;
};

class Type {
public:
  Type() = default;
  Type(ElemKind kind, Shape shape);
  Type(Quantization quantization, Shape shape);

  /// How elements are stored. For a quantized type, the kind of its codes.
  ElemKind kind() const { return kind_; }
  const Shape &shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  const Dim &dim(int axis) const { return shape_[axis]; }

  bool isQuantized() const { return quantization_ != nullptr; }
  /// For a quantized type only.
  const Quantization &quantization() const { return *quantization_; }
  /// The float32 type that a quantized one stands for. Any other type is its own real type.
  Type real() const;
  Type withShape(Shape shape) const;

  bool isStatic() const { return qc::isStatic(shape_); }
  /// These three are for a static type only.
  Extents extents() const { return extentsOf(shape_); }
  int64_t elementCount() const { return qc::elementCount(shape_).value(); }
  int64_t byteSize() const { return elementCount() * sizeOf(kind_); }

  /// Checks the limits on rank and size, and that the quantization parameters fit the shape.
  Status verify() const;

  friend bool operator==(const Type &a, const Type &b);
  /// "float32[batch, 10]", "int8<0.5, -128>[4]"
  friend std::ostream &operator<<(std::ostream &out, const Type &type);

private:
  ElemKind kind_ = ElemKind::Float32;
  Shape shape_;
  std::shared_ptr<const Quantization> quantization_;
};

} // namespace qc
