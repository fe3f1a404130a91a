#include "qc/Kernel/Program.h"

#include "qc/Kernel/Evaluate.h"

#include <array>

namespace qc {
namespace {

/// A scan pays for the per-channel constants of an epilogue, but not for float weights.
constexpr int64_t maxScannedElements = 1 << 16;

/// It says how few bits the weights of a product need.
Range rangeOfCodes(const Tensor &tensor) {
  return visitExprKind(tensor.kind(), [&]<typename T>(T) {
    T lowest = tensor.values<T>()[0];
    T highest = lowest;
    for (T code : tensor.values<T>()) {
      lowest = std::min(lowest, code);
      highest = std::max(highest, code);
    }
    return Range{static_cast<double>(lowest), static_cast<double>(highest)};
  });
}

Range rangeOfElements(const Tensor &tensor) {
  if (tensor.size() > 0 && isInteger(tensor.kind()) && sizeOf(tensor.kind()) <= sizeof(int32_t))
    return rangeOfCodes(tensor);
  if (tensor.size() == 0 || tensor.size() > maxScannedElements)
    return Range::full(tensor.kind());
  std::vector<double> values = tensor.toVector<double>();
  Range range{values[0], values[0]};
  for (double value : values)
    range = range.merged({value, value, value != value});
  bool isExact = isFloat(tensor.kind()) ? !range.mayBeNaN : range.fits(tensor.kind());
  return isExact ? range : Range::full(tensor.kind());
}

/// Only a constant that is the same throughout, as a mask that hides nothing is, gets a range of
/// one value. Comparing numbers would not tell the two zeros apart.
Range rangeOfConstant(const Tensor &tensor) {
  Range range = rangeOfElements(tensor);
  auto bytes = tensor.bytes();
  return range.lowest != range.highest ||
                 std::equal(bytes.begin() + sizeOf(tensor.kind()), bytes.end(), bytes.begin())
             ? range
             : Range::full(tensor.kind());
}

} // namespace

BufferId Program::addBuffer(std::string name, BufferRole role, ElemKind kind, Shape shape) {
  ElemKind stored = kind == ElemKind::Float16 ? ElemKind::UInt16 : kind;
  Buffer &added = buffers.emplace_back(
      Buffer{std::move(name), role, stored, std::move(shape), Range::full(stored)});
  added.layout = added.isInArena() ? Layout::fixed(added.shape) : Layout::dense(added.shape);
  return static_cast<BufferId>(buffers.size() - 1);
}

BufferId Program::addConstant(std::string name, const Tensor &contents) {
  BufferId id =
      addBuffer(std::move(name), BufferRole::Constant, contents.kind(), contents.type().shape());
  buffer(id).contents = contents;
  if (contents.kind() != ElemKind::Float16)
    buffer(id).range = rangeOfConstant(contents);
  return id;
}

Expr Program::load(BufferId id, Exprs index) const {
  const Buffer &from = buffer(id);
  // Only a kernel or a reduction with no points can ask for an element of an empty buffer.
  if (from.layout.size == 0)
    return Expr::number(from.kind, 0);
  if (from.contents && from.range.lowest == from.range.highest)
    index.assign(index.size(), Expr());
  if (!from.contents || !std::ranges::all_of(index, &Expr::isConstant))
    return Expr::load(id, from.kind, from.range, std::move(index));
  int64_t position = flattenIndex(clampInside(index, from.shape), from.shape).value().integer;
  return Expr::constant(from.kind, visitExprKind(from.kind, [&](auto zero) {
                          return toScalar(from.contents->values<decltype(zero)>()[position]);
                        }));
}

Reduction Program::asReduction(const Contraction &contraction) const {
  auto factor = [&](const Contraction::Operand &operand, bool mayLeave) {
    const Buffer &from = buffer(operand.buffer);
    Expr code =
        load(operand.buffer, mayLeave ? clampInside(operand.index, from.shape) : operand.index);
    Expr value = cast(contraction.sumKind, code) - operand.offset;
    return mayLeave ? select(isInside(operand.index, from.shape), value, 0) : value;
  };
  return {contraction.extents, ExprOp::Add,
          factor(contraction.input, true) * factor(contraction.weights, false)};
}

Signature::Signature(const Program &program)
    : inputCount(program.inputs.size()), outputCount(program.outputs.size()),
      givenSizes(program.sizes.begin(), program.sizes.begin() + program.givenSizeCount) {}

Status Signature::check(size_t inputs, size_t outputs, const DimBindings &sizes) const {
  if (inputs != inputCount || outputs != outputCount)
    return invalidInput("the model has ", inputCount, " inputs and ", outputCount, " outputs");
  for (const Dim &symbol : givenSizes) {
    Dim size = symbol.bind(sizes);
    auto [lowest, highest] = symbol.bounds();
    if (!size.isConstant() || size.value() < lowest || size.value() > highest)
      return invalidInput(quote(symbol.parts().name), " needs a size from ", lowest, " to ",
                          highest);
  }
  return {};
}

Kernel copyKernel(const Program &program, BufferId from, BufferId to,
                  const std::function<Expr(const Expr &)> &change) {
  const Shape &shape = program.buffer(from).shape;
  Exprs index = axesOver(shape);
  return {program.buffer(to).name, shape, Map{}, {{to, index, change(program.load(from, index))}}};
}

std::ostream &operator<<(std::ostream &out, const Program &program) {
  constexpr std::array formNames = {"map", "reduction", "contraction", "sequence", "control"};
  for (const Kernel &kernel : program.kernels) {
    out << formNames[kernel.form.index()] << " " << quote(kernel.name) << " over ["
        << join(kernel.extents) << "] [" << join(kernel.reducedExtents()) << "]\n";
    for (const Store &store : kernel.stores) {
      const Buffer &target = program.buffer(store.buffer);
      out << "  stores " << target.kind << " " << quote(target.name) << " with strides ["
          << join(target.layout.strides) << "]\n";
    }
  }
  return out;
}

} // namespace qc
