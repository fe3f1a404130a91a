#include "qc/Tensor/Type.h"

#include "LostDim.h"
#include "qc/Support/Arithmetic.h"
#include "qc/Support/Limits.h"

#include <cmath>

namespace qc {
namespace {

Status verifyQuantization(const Quantization &quantization, const Shape &shape) {
  ElemKind storage = quantization.storage;
  if (!isInteger(storage) || sizeOf(storage) > 4 || storage == ElemKind::UInt32)
    return invalidInput("quantized codes cannot be stored as ", storage);
  if (quantization.isFourBit && sizeOf(storage) != 1)
    return invalidInput("4-bit codes cannot be stored as ", storage);
  if (quantization.isBlocked && (!quantization.axis || !isStatic(shape)))
    return invalidInput("blocks need an axis and a fixed shape");
  if (std::optional<int> axis = quantization.axis) {
    if (*axis < 0 || *axis >= std::ssize(shape) || !shape[*axis].isConstant())
      return invalidInput("quantization axis ", *axis, " is not a fixed dimension of ",
                          toString(shape));
    if (quantization.blockSize < 1)
      return invalidInput("quantization block size ", quantization.blockSize, " is not positive");
  }
  int64_t pairs = elementCount(quantization.pairShape(shape)).value();
  if (std::ssize(quantization.scales) != pairs || std::ssize(quantization.offsets) != pairs)
    return invalidInput("expected ", pairs, " scales and offsets, got ", quantization.scales.size(),
                        " and ", quantization.offsets.size());
  for (float scale : quantization.scales)
    if (!std::isfinite(scale) || scale <= 0)
      return invalidInput("scale ", scale, " is not a positive finite number");
  for (int32_t offset : quantization.offsets)
    if (offset < quantization.lowestCode() || offset > quantization.highestCode())
      return invalidInput("offset ", offset, " does not fit ", storage);
  return {};
}

/// Kernels multiply sizes, so their product counts too.
bool hasLostSize(const Shape &shape) {
  Dim product = 1;
  for (const Dim &dim : shape)
    if (!dim.isConstant())
      product = product.isConstant() ? dim : product * dim;
  return isLost(product);
}

} // namespace

Quantization Quantization::perTensor(ElemKind storage, float scale, int32_t offset) {
  return {storage, {scale}, {offset}};
}

Quantization Quantization::perAxis(ElemKind storage, int axis, std::vector<float> scales,
                                   std::vector<int32_t> offsets, int64_t blockSize) {
  return {storage, std::move(scales), std::move(offsets), axis, blockSize};
}

Shape Quantization::pairShape(const Shape &shape) const {
  Shape pairs = isBlocked ? shape : Shape(shape.size(), 1);
  if (axis)
    pairs[*axis] = ceilDiv(shape[*axis].value(), blockSize);
  return pairs;
}

Type::Type(ElemKind kind, Shape shape) : kind_(kind), shape_(std::move(shape)) {}

Type::Type(Quantization quantization, Shape shape)
    : kind_(quantization.storage), shape_(std::move(shape)),
      quantization_(std::make_shared<const Quantization>(std::move(quantization))) {}

Type Type::real() const { return isQuantized() ? Type(ElemKind::Float32, shape_) : *this; }

Type Type::withShape(Shape shape) const {
  Type type = *this;
  type.shape_ = std::move(shape);
  return type;
}

Status Type::verify() const {
  if (rank() > limits::maxRank)
    return unsupported("rank ", rank(), " is past the limit of ", limits::maxRank);
  if (hasLostSize(shape_))
    return unsupported("the formula for a size is too long; give the free dimensions sizes");
  // Empty dimensions count as 1, so that strides cannot overflow either.
  int64_t elements = 1;
  for (const Dim &dim : shape_) {
    if (dim.isConstant() && dim.value() < 0)
      return invalidInput("shape ", toString(shape_), " has a negative dimension");
    if (dim.isConstant() && dim.value() > 0)
      elements = saturatingMul(elements, dim.value());
  }
  if (elements > limits::maxTensorElements)
    return unsupported("shape ", toString(shape_), " is past the limit of ",
                       limits::maxTensorElements, " elements");
  return isQuantized() ? verifyQuantization(*quantization_, shape_) : Status();
}

bool operator==(const Type &a, const Type &b) {
  return a.kind_ == b.kind_ && a.shape_ == b.shape_ && a.isQuantized() == b.isQuantized() &&
         (!a.isQuantized() || a.quantization() == b.quantization());
}

std::ostream &operator<<(std::ostream &out, const Type &type) {
  if (type.isQuantized() && type.quantization().isFourBit)
    out << (isSigned(type.kind()) ? "int4" : "uint4");
  else
    out << type.kind();
  if (type.isQuantized()) {
    const Quantization &quantization = type.quantization();
    if (!quantization.axis)
      out << "<" << join(quantization.scales) << ", " << join(quantization.offsets) << ">";
    else if (quantization.blockSize == 1)
      out << "<axis " << *quantization.axis << ">";
    else
      out << "<axis " << *quantization.axis << ", blocks of " << quantization.blockSize << ">";
  }
  return out << toString(type.shape());
}

} // namespace qc
