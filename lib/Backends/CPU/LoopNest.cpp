// Maps and reductions, as a loop over rows and a loop over the vectors of a row.
#include "ExprEmitter.h"
#include "Steps.h"

#include <bit>

namespace qc::cpu {
namespace {

enum Axis { RowAxis, VectorAxis, FirstReducedAxis };

/// Long rows are cut into tiles that read this many vectors, so that threads can share them.
constexpr int64_t vectorsPerTile = 256;
/// Whether a step along `outer` continues every access where a whole pass along `inner` ends.
bool continues(const Program &program, const Kernel &kernel, int outer, int inner) {
  auto usesPosition = [&](const Expr &expr) {
    bool uses = false;
    forEachNode({&expr, 1}, [&](const Expr &node) {
      uses |= node.kind() == ElemKind::Bool && node.usesAxis(inner) &&
              node.operands().size() == 2 && node.operand(0).kind() == ElemKind::Int64;
    });
    return uses;
  };
  return kernel.extents[inner].isConstant() && kernel.extents[outer].isConstant() &&
         std::ranges::none_of(kernel.expressions(), usesPosition) &&
         std::ranges::all_of(accessesOf(program, kernel), [&](const LinearIndex &offset) {
           std::optional<int64_t> stride = offset.strideAlong(inner);
           return stride && offset.strideAlong(outer) == *stride * kernel.extents[inner].value();
         });
}

/// The kernel over RowAxis and VectorAxis, with rows in the order of the first store's memory.
Kernel mergeIntoRows(const Program &program, const Kernel &kernel, std::optional<int> vectorAxis) {
  const Store &store = kernel.stores[0];
  LinearIndex stored = program.buffer(store.buffer).layout.offsetOf(store.index);
  std::vector<int> rows;
  for (int axis = 0; axis < kernel.rank(); ++axis)
    if (kernel.extents[axis] != 1 && axis != vectorAxis)
      rows.push_back(axis);
  std::ranges::sort(rows, {}, [&](int axis) {
    return std::pair(-stored.strideAlong(axis).value_or(INT64_MAX), axis);
  });

  std::vector<int> inner;
  for (std::optional<int> axis = vectorAxis; axis;) {
    inner.insert(inner.begin(), *axis);
    std::erase(rows, *axis);
    auto outer = std::ranges::find_if(
        rows, [&](int candidate) { return continues(program, kernel, candidate, *axis); });
    axis = outer == rows.end() ? std::nullopt : std::optional(*outer);
  }

  Exprs axes(kernel.rank());
  Shape extents = {mergeAxes(kernel, rows, RowAxis, axes),
                   mergeAxes(kernel, inner, VectorAxis, axes)};
  std::ranges::copy(axesOver(kernel.reducedExtents(), FirstReducedAxis), std::back_inserter(axes));
  Kernel merged = withAxes(kernel, axes);
  merged.extents = extents;
  return merged;
}

/// Several registers at a time hide a reduction's latency and let narrow results be packed.
int chooseLanes(const StepEmitter &step, const Kernel &kernel) {
  int native = step.target().lanes();
  const auto *reduction = std::get_if<Reduction>(&kernel.form);
  // An interleaved reduction has many partial results in flight already.
  bool takesOne = step.target().prefersSmallCode() ||
                  !isContiguous(step.program(), kernel, VectorAxis) ||
                  (reduction && reduction->isInterleaved);
  int widest = takesOne ? native : 4 * native;
  // Narrow elements fill a register only with more lanes.
  if (reduction && !takesOne)
    native *= sizeOf(ElemKind::Int32) /
              std::min<int>(sizeOf(reduction->term.kind()), sizeOf(ElemKind::Int32));
  int64_t extent = kernel.extents[VectorAxis].bounds().highest;
  int lanes = static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(extent, widest)));
  while (lanes > native && !kernel.extents[VectorAxis].isConstant() &&
         roundUp(extent, lanes / 2) * 9 < roundUp(extent, lanes) * 8)
    lanes /= 2;
  return lanes;
}

/// The lanes that cover what whole vectors leave of a row, or 0 unless that saves a ninth of it.
int lanesOfEnd(const StepEmitter &step, const Dim &extent, int lanes) {
  if (!extent.isConstant() || extent.value() % lanes == 0)
    return 0;
  int last = std::max<int>(std::bit_ceil<unsigned>(extent.value() % lanes), step.target().lanes());
  return int64_t{lanes - last} * 9 >= roundUp(extent.value(), lanes) ? last : 0;
}

/// Whether the kernel's rows are long, and come from inputs that no cache is likely to hold.
bool waitsForMemory(const Program &program, const Kernel &kernel) {
  constexpr int64_t longRow = 1 << 15, manyBytes = 1 << 20;
  const Dim &extent = kernel.extents[VectorAxis];
  return extent.isConstant() && extent.value() >= longRow &&
         std::ranges::any_of(kernel.reads(), [&](BufferId id) {
           const Buffer &buffer = program.buffer(id);
           return buffer.role == BufferRole::Input &&
                  buffer.layout.size * sizeOf(buffer.kind) >= manyBytes;
         });
}

/// Takes turns among a few stretches of `count` vectors. Memory serves those faster than one.
Value *inTurns(StepEmitter &step, Value *vector, int64_t count) {
  constexpr int64_t streams = 4;
  int64_t length = count / streams;
  Values parts = step.split(vector, {length, streams});
  return step.CreateSelect(step.CreateICmpSLT(vector, step.index(length * streams)),
                           step.multiplyAdd(parts[1], length, parts[0]), vector);
}

} // namespace

StepShape emitLoopNest(StepEmitter &step, const Kernel &original) {
  if (std::optional<StepShape> shape = emitTransposingMap(step, original))
    return *shape;
  bool isAlongTerms = vectorizesAlongTerms(step.program(), original);
  Kernel kernel = mergeIntoRows(step.program(), original,
                                isAlongTerms ? std::nullopt
                                             : cheapestVectorAxis(step.program(), original, true));
  const Dim &extent = kernel.extents[VectorAxis];
  int lanes = chooseLanes(step, kernel);
  // The end of a row gets a narrower vector where that does.
  int lastLanes = lanesOfEnd(step, extent, lanes);
  Dim vectors = lastLanes == 0 ? ceilDiv(extent, lanes) : floorDiv(extent, lanes);
  int64_t terms = product(capacityOf(kernel.reducedExtents()));
  int64_t tilesPerRow =
      ceilDiv(vectors.bounds().highest, ceilDiv(vectorsPerTile, std::max<int64_t>(terms, 1)));

  auto emitVectorAt = [&](Value *row, Value *start, int width) {
    VectorPoints points{{row, start}, VectorAxis, width, nullptr, isMultiple(extent, width)};
    if (const auto *reduction = std::get_if<Reduction>(&kernel.form))
      points.accumulator = emitReduction(step, *reduction, points, isAlongTerms);
    ExprEmitter(step, points).emitStores(kernel.stores);
  };
  auto emitVector = [&](Value *row, Value *vector, int width) {
    emitVectorAt(row, step.blockStart(vector, width, extent), width);
  };
  // A row whose length varies may turn out to fill only single registers, or not even one.
  auto emitShortRow = [&](Value *row) {
    auto emitWhole = [&](int width) {
      step.loop(ceilDiv(extent, width), [&](Value *vector) { emitVector(row, vector, width); });
      return Values();
    };
    int native = step.target().lanes();
    if (lanes <= native)
      emitWhole(1);
    else
      step.ifAtLeast(
          extent, native, [&] { return emitWhole(native); }, [&] { return emitWhole(1); });
  };
  step.forEachTile([&](Value *tile) {
    Value *row = step.CreateUDiv(tile, step.index(tilesPerRow));
    Value *part = step.CreateURem(tile, step.index(tilesPerRow));
    auto boundary = [&](Value *position) {
      return step.CreateUDiv(step.CreateNSWMul(position, step.size(vectors)),
                             step.index(tilesPerRow));
    };
    // With fewer vectors than tiles, some tiles repeat one.
    Value *first = boundary(part);
    Value *end = step.CreateBinaryIntrinsic(llvm::Intrinsic::smax,
                                            boundary(step.CreateNSWAdd(part, step.index(1))),
                                            step.CreateNSWAdd(first, step.index(1)));
    step.ifAtLeast(
        extent, lanes,
        [&] {
          step.loop(first, end, [&](Value *vector) {
            bool takesTurns = waitsForMemory(step.program(), kernel);
            emitVector(row, takesTurns ? inTurns(step, vector, vectors.value()) : vector, lanes);
          });
          if (lastLanes != 0)
            step.ifThen(step.CreateICmpEQ(end, step.size(vectors)),
                        [&] { emitVectorAt(row, step.size(extent - lastLanes), lastLanes); });
          return Values();
        },
        [&] { return emitShortRow(row), Values(); });
  });
  double elements = static_cast<double>(product(capacityOf(kernel.extents))) * terms;
  return {kernel.extents[RowAxis] * tilesPerRow,
          elements * instructionCount(kernel.expressions()) / (2 * step.target().lanes()),
          concat(std::holds_alternative<Map>(kernel.form) ? "map" : "reduction", ", ",
                 isAlongTerms ? "along rows" : concat(lanes, " lanes"))};
}

StepShape emitSequence(StepEmitter &step, const Kernel &kernel) {
  Values axes;
  auto emitFrom = [&](auto &self) -> void {
    if (axes.size() == kernel.extents.size()) {
      ExprEmitter(step, {axes}).emitStores(kernel.stores);
      return;
    }
    step.loop(kernel.extents[axes.size()], [&](Value *position) {
      axes.push_back(position);
      self(self);
    });
  };
  emitFrom(emitFrom);
  return {1, 0, "sequence"};
}

} // namespace qc::cpu
