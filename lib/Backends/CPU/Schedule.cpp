#include "Schedule.h"

#include "qc/Kernel/Passes.h"

namespace qc::cpu {
namespace {

using enum ElemKind;

bool fitsWords(const Buffer &weights, int32_t offset) {
  return sizeOf(weights.kind) == 1 ||
         std::ranges::all_of(weights.contents->toVector<int32_t>(),
                             [&](int32_t code) { return std::abs(code - offset) <= INT16_MAX; });
}

/// The kind in which a tiled product wants its input, if one can take the kernel.
std::optional<ElemKind> wantedInputKind(const Program &program, const Kernel &kernel) {
  const auto &contraction = std::get<Contraction>(kernel.form);
  const Buffer &weights = program.buffer(contraction.weights.buffer);
  bool isMatrixProduct = contraction.extents.size() == 1 && ContractionAxes(kernel).column;
  if (!weights.contents && !isMatrixProduct)
    return std::nullopt;
  if (contraction.sumKind == Float32)
    return Float32;
  if (contraction.sumKind != Int32 || sizeOf(program.buffer(contraction.input.buffer).kind) != 1)
    return std::nullopt;
  if (weights.contents)
    return fitsWords(weights, contraction.weights.offset) ? std::optional(UInt8) : std::nullopt;
  return sizeOf(weights.kind) == 1 ? std::optional(Int16) : std::nullopt;
}

/// The copy costs nothing where fusion gives it to the kernel that makes the input.
Kernel convertInput(Program &program, Contraction::Operand &input, ElemKind kind) {
  const Buffer &original = program.buffer(input.buffer);
  int32_t shift = kind == Int16 ? -input.offset : -lowestOf(original.kind);
  BufferId converted = program.addBuffer(concat(original.name, "/", kind), BufferRole::Temporary,
                                         kind, original.shape);
  input.offset += shift;
  return copyKernel(program, std::exchange(input.buffer, converted), converted,
                    [&](const Expr &code) { return cast(kind, cast(Int32, code) + shift); });
}

} // namespace

void scheduleForCpu(Program &program) {
  for (Kernel &kernel : std::exchange(program.kernels, {})) {
    if (auto *contraction = std::get_if<Contraction>(&kernel.form)) {
      std::optional<ElemKind> kind = wantedInputKind(program, kernel);
      if (!kind)
        kernel.form = program.asReduction(*contraction);
      else if (kind != program.buffer(contraction->input.buffer).kind)
        program.kernels.push_back(convertInput(program, contraction->input, *kind));
    }
    program.kernels.push_back(std::move(kernel));
  }
  fuse(program);
  assignLayouts(program);
}

} // namespace qc::cpu
