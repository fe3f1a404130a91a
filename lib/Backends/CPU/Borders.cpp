// Fills the border around a contraction's input. The arena is shared, so each run does it anew.
#include "Steps.h"

namespace qc::cpu {
namespace {

/// Sets `count` elements to the code that stands for zero.
void fillWithZero(StepEmitter &step, const Contraction::Operand &input, Value *first,
                  int64_t count) {
  const Buffer &buffer = step.program().buffer(input.buffer);
  ElemKind kind = buffer.kind;
  Value *start = step.elementAddress(input.buffer, first);
  if (sizeOf(kind) == 1 || input.offset == 0) {
    step.CreateMemSet(start, step.getInt8(buffer.layout.border.fill), count * sizeOf(kind),
                      llvm::Align(1));
    return;
  }
  int lanes = static_cast<int>(std::min<int64_t>(count, 2 * step.target().lanes()));
  step.loop(ceilDiv(count, lanes), [&](Value *vector) {
    step.CreateAlignedStore(
        llvm::ConstantInt::get(step.typeOf(kind, lanes), input.offset, isSigned(kind)),
        step.CreateGEP(step.typeOf(kind), start, step.blockStart(vector, lanes, count)),
        llvm::Align(1));
  });
}

/// Fills the border of the dimensions in `dims`, outermost first, within the block at `offset`.
void fillBorder(StepEmitter &step, const Contraction::Operand &input, std::span<const int> dims,
                Value *offset) {
  const Buffer &buffer = step.program().buffer(input.buffer);
  const Border &border = buffer.layout.border;
  int dim = dims.front();
  int64_t stride = buffer.layout.strides[dim].value();
  auto fill = [&](const Dim &first, int64_t count) {
    if (count > 0)
      fillWithZero(step, input, step.multiplyAdd(step.size(first), stride, offset), count * stride);
  };
  fill(0, border.before[dim]);
  fill(buffer.shape[dim] + border.before[dim], border.after[dim]);
  auto hasBorder = [&](int inner) { return border.before[inner] + border.after[inner] != 0; };
  if (std::ranges::none_of(dims.subspan(1), hasBorder))
    return;
  step.loop(buffer.shape[dim], [&](Value *position) {
    fillBorder(step, input, dims.subspan(1),
               step.multiplyAdd(step.CreateNSWAdd(position, step.index(border.before[dim])), stride,
                                offset));
  });
}

} // namespace

StepShape emitBorder(StepEmitter &step, const Contraction::Operand &input) {
  const Buffer &buffer = step.program().buffer(input.buffer);
  const Border &border = buffer.layout.border;
  std::vector<int> dims;
  for (int dim = 0; dim < std::ssize(buffer.shape); ++dim)
    if (buffer.shape[dim].bounds().highest + border.before[dim] + border.after[dim] > 1)
      dims.push_back(dim);
  std::ranges::sort(dims, std::greater(),
                    [&](int dim) { return buffer.layout.strides[dim].value(); });
  if (!dims.empty())
    fillBorder(step, input, dims, step.index(0));
  return {1, 0, "border"};
}

} // namespace qc::cpu
