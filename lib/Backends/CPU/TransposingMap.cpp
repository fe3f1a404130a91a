// A map that reads along one axis and writes along another, as when an image turns channels last.
// It works on a few rows at once and turns them over in registers.
#include "Steps.h"

#include <llvm/Analysis/VectorUtils.h>

namespace qc::cpu {
namespace {

enum Axis { OuterAxis, WrittenAxis, ReadAxis };

/// Up to this many whole rows are interleaved into one long store.
constexpr int64_t maxInterleaved = 4;

/// A few rows are read this far at a time, which the processor can fetch ahead.
constexpr int64_t stripLength = 256;

struct Block {
  int rows;  ///< Along WrittenAxis.
  int lanes; ///< Along ReadAxis.
};

std::optional<Block> blockFor(const Target &target, const Dim &written, const Dim &read,
                              int64_t readStride) {
  int native = target.lanes();
  if (written == readStride && readStride <= maxInterleaved)
    for (int lanes : {4 * native, native})
      if (read.bounds().lowest >= lanes)
        return Block{static_cast<int>(readStride), lanes};
  if (std::min(written.bounds().lowest, read.bounds().lowest) >= native)
    return Block{native, native};
  return std::nullopt;
}

void emitBlock(StepEmitter &step, const Store &store, Block block, const Values &axes) {
  auto moved = [&](Axis axis, int distance) {
    Values at = axes;
    at[axis] = step.CreateNSWAdd(at[axis], step.index(distance));
    return at;
  };
  Values rows;
  for (int row = 0; row < block.rows; ++row)
    rows.push_back(
        ExprEmitter(step, {moved(WrittenAxis, row), ReadAxis, block.lanes}).emitForStore(store));
  Values stored =
      block.rows == block.lanes
          ? transposed(step, rows)
          : Values{step.CreateShuffleVector(step.joinLanes(rows),
                                            llvm::createInterleaveMask(block.lanes, block.rows))};
  for (int i = 0; i < std::ssize(stored); ++i)
    step.CreateAlignedStore(
        stored[i], ExprEmitter(step, {moved(ReadAxis, i)}).address(store.buffer, store.index),
        llvm::Align(1));
}

} // namespace

std::optional<StepShape> emitTransposingMap(StepEmitter &step, const Kernel &kernel) {
  constexpr double longestFormula = 40;
  const Program &program = step.program();
  if (!std::holds_alternative<Map>(kernel.form) || kernel.stores.size() != 1 ||
      instructionCount(kernel.expressions()) > longestFormula)
    return std::nullopt;
  std::optional<int> read = cheapestVectorAxis(program, kernel, false);
  LinearIndex stored =
      program.buffer(kernel.stores[0].buffer).layout.offsetOf(kernel.stores[0].index);
  std::optional<int> written;
  std::vector<int> outer;
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    if (stored.strideAlong(axis) == 1)
      written = axis;
    else if (axis != read && kernel.extents[axis] != 1)
      outer.push_back(axis);
  }
  if (!read || !written || read == written || !stored.strideAlong(*read) ||
      isContiguous(program, kernel, *written))
    return std::nullopt;
  const Dim &rows = kernel.extents[*written];
  const Dim &length = kernel.extents[*read];
  std::optional<Block> block = blockFor(step.target(), rows, length, *stored.strideAlong(*read));
  if (!block)
    return std::nullopt;

  Exprs axes(kernel.rank());
  Dim blocks = ceilDiv(mergeAxes(kernel, {*read}, ReadAxis, axes), block->lanes);
  int64_t stripBlocks = stripLength / block->lanes;
  Shape tiles = {mergeAxes(kernel, outer, OuterAxis, axes), ceilDiv(blocks, stripBlocks)};
  mergeAxes(kernel, {*written}, WrittenAxis, axes);
  Store store = withAxes(kernel, axes).stores[0];
  step.forEachTile([&](Value *tile) {
    Values at = step.split(tile, tiles);
    Value *first = step.CreateNSWMul(at[1], step.index(stripBlocks));
    Value *end = step.CreateNSWAdd(first, step.partOf(blocks, first, stripBlocks));
    step.loop(ceilDiv(rows, block->rows), [&](Value *row) {
      step.loop(first, end, [&](Value *along) {
        emitBlock(step, store, *block,
                  {at[0], step.blockStart(row, block->rows, rows),
                   step.blockStart(along, block->lanes, length)});
      });
    });
  });
  double registers =
      static_cast<double>(product(capacityOf(kernel.extents))) / step.target().lanes();
  return StepShape{elementCount(tiles), registers * (instructionCount({store.value}) + 4) / 2,
                   concat("transposing map, ", block->rows, "x", block->lanes, " blocks")};
}

} // namespace qc::cpu
