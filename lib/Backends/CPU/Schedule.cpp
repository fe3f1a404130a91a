#include "Schedule.h"

#include "RoundTrips.h"
#include "SampleLoops.h"
#include "qc/Kernel/Passes.h"
#include "qc/Support/Arithmetic.h"

namespace qc::cpu {
namespace {

using enum ElemKind;

/// For a product of integers.
std::optional<ElemKind> integerInputKind(const Program &program, const Contraction &contraction) {
  // A float64 holds every partial sum of raw codes, and the sum that makes up for their offset.
  constexpr double largestWideSum = 0x1p50;
  const Buffer &weights = program.buffer(contraction.weights.buffer);
  ElemKind input = program.buffer(contraction.input.buffer).kind;
  double largestWeight = std::max(weights.range.highest - contraction.weights.offset,
                                  contraction.weights.offset - weights.range.lowest);
  bool isOfBytes = contraction.sumKind == Int32 && sizeOf(input) == 1 && largestWeight <= UINT8_MAX;
  if (!isOfBytes &&
      largestWeight * UINT16_MAX * product(capacityOf(contraction.extents)) > largestWideSum)
    return std::nullopt;
  return !weights.contents ? input : isOfBytes ? UInt8 : Int16;
}

/// The kind in which a tiled product wants its input, if one can take the kernel.
std::optional<ElemKind> wantedInputKind(const Program &program, const Kernel &kernel) {
  const auto &contraction = std::get<Contraction>(kernel.form);
  const Buffer &weights = program.buffer(contraction.weights.buffer);
  bool isMatrixProduct = contraction.extents.size() == 1 && ContractionAxes(kernel).column;
  if (!weights.contents && !isMatrixProduct)
    return std::nullopt;
  return contraction.sumKind == Float32 ? Float32 : integerInputKind(program, contraction);
}

/// The copy costs nothing where fusion gives it to the kernel that makes the input.
Kernel convertInput(Program &program, Contraction::Operand &input, ElemKind kind) {
  const Buffer &original = program.buffer(input.buffer);
  bool widens = sizeOf(kind) > sizeOf(original.kind);
  int32_t shift = widens ? -input.offset : lowestOf(kind) - lowestOf(original.kind);
  BufferId converted = program.addBuffer(concat(original.name, "/", kind), BufferRole::Temporary,
                                         kind, original.shape);
  program.buffer(converted).range = {original.range.lowest + shift, original.range.highest + shift};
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
  for (Kernel &kernel : program.kernels)
    kernel.changeExpressions(withoutRoundTrips);
  assignLayouts(program);
  loopOverSamples(program);
}

} // namespace qc::cpu
