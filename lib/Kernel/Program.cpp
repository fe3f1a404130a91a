#include "qc/Kernel/Program.h"

#include "qc/Kernel/Evaluate.h"
#include "qc/Support/Arithmetic.h"

#include <array>

namespace qc {
namespace {

/// A scan pays for the per-channel constants of an epilogue, but not for weights.
constexpr int64_t maxScannedElements = 1 << 16;

Range rangeOfElements(const Tensor &tensor) {
  if (tensor.size() == 0 || tensor.size() > maxScannedElements)
    return Range::full(tensor.kind());
  std::vector<double> values = tensor.toVector<double>();
  Range range{values[0], values[0]};
  for (double value : values)
    range = range.merged({value, value, value != value});
  bool isExact = isFloat(tensor.kind()) ? !range.mayBeNaN : range.fits(tensor.kind());
  return isExact ? range : Range::full(tensor.kind());
}

} // namespace

BufferId Program::addBuffer(std::string name, BufferRole role, ElemKind kind, Extents extents) {
  Layout layout = Layout::make(extents);
  buffers.push_back(
      {std::move(name), role, kind, std::move(extents), Range::full(kind), std::move(layout)});
  return static_cast<BufferId>(buffers.size() - 1);
}

BufferId Program::addConstant(std::string name, const Tensor &contents) {
  BufferId id =
      addBuffer(std::move(name), BufferRole::Constant, contents.kind(), contents.extents());
  buffer(id).contents = contents;
  buffer(id).range = rangeOfElements(contents);
  return id;
}

Expr Program::load(BufferId id, Exprs index) const {
  const Buffer &from = buffer(id);
  // Only a kernel or a reduction with no points can ask for an element of an empty buffer.
  if (product(from.extents) == 0)
    return Expr::number(from.kind, 0);
  if (!from.contents || !std::ranges::all_of(index, &Expr::isConstant))
    return Expr::load(id, from.kind, from.range, std::move(index));
  int64_t position = flattenIndex(clampInside(index, from.extents), from.extents).value().integer;
  return Expr::constant(from.kind, visitKind(from.kind, [&](auto zero) {
                          return toScalar(from.contents->values<decltype(zero)>()[position]);
                        }));
}

Expr Program::loadOr(BufferId id, const Exprs &index, const Expr &outside) const {
  const Extents &extents = buffer(id).extents;
  return select(isInside(index, extents), load(id, clampInside(index, extents)), outside);
}

Reduction Program::asReduction(const Contraction &contraction) const {
  auto factor = [&](const Contraction::Operand &operand) {
    Expr zero = Expr::number(buffer(operand.buffer).kind, operand.offset);
    Expr value = cast(contraction.sumKind, loadOr(operand.buffer, operand.index, zero));
    return operand.offset == 0 ? value : value - operand.offset;
  };
  return {contraction.extents, ExprOp::Add,
          factor(contraction.input) * factor(contraction.weights)};
}

Kernel copyKernel(const Program &program, BufferId from, BufferId to,
                  const std::function<Expr(const Expr &)> &change) {
  const Buffer &target = program.buffer(to);
  Exprs index = axesOver(target.extents);
  return {target.name, target.extents, Map{}, {{to, index, change(program.load(from, index))}}};
}

std::ostream &operator<<(std::ostream &out, const Program &program) {
  constexpr std::array formNames = {"map", "reduction", "contraction"};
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
