// What the passes save. That they keep results is checked in tests/Backends.
#include "qc/Kernel/Passes.h"
#include "Testing.h"
#include "qc/Graph/Lowering.h"
#include "qc/Kernel/QuantizedMath.h"
#include "qc/Kernel/TileLoops.h"

namespace qc::test {
namespace {

using enum ElemKind;

const Quantization grid = Quantization::perTensor(UInt8, 0.1F, 0);

Program scheduled(Builder &b, const std::vector<StatePair> &states = {}) {
  Program program = must(lower(must(b.finish()), {.states = states}));
  fuse(program);
  assignLayouts(program);
  return program;
}

ValueId convolve(Builder &b, ValueId x) {
  Tensor weights =
      Random(1).integers(Type(Quantization::perTensor(Int8, 0.01F, 0), {16, 16, 3, 3}));
  return b.conv(x, b.constant(weights), {}, {.pads = {1, 1, 1, 1}});
}

TEST(Fusion, AResidualBlockIsItsTwoConvolutions) {
  Builder b;
  ValueId x = b.quantize(b.input("x", {1, 16, 8, 8}), grid);
  ValueId inner = b.quantize(b.relu(convolve(b, x)), grid);
  b.output("y", b.quantize(b.relu(b.add(convolve(b, inner), x)), grid));
  Program program = scheduled(b);
  ASSERT_EQ(program.kernels.size(), 3) << program;
  for (const Kernel &kernel : program.kernels)
    EXPECT_EQ(kernel.stores.size(), 1) << program;
  // Channels are last, with a border of one all round.
  EXPECT_EQ(program.buffer(program.kernels[1].stores[0].buffer).layout.strides,
            (Shape{1600, 1, 160, 16}));
}

TEST(MemoryPlan, AChainNeedsRoomForTwoTensors) {
  Builder b;
  ValueId x = b.quantize(b.input("x", {1, 16, 62, 62}), grid);
  for (int layer = 0; layer < 10; ++layer)
    x = b.quantize(convolve(b, x), grid);
  b.output("y", x);
  EXPECT_LE(must(planMemory(scheduled(b))).size, 2 * 16 * 64 * 64 + 2 * MemoryPlan::slack);
}

TEST(MemoryPlan, ASmallTensorLeavesNoGapThatALargeOneCannotUse) {
  Builder b;
  ValueId x = b.input("x", {1024, 8});
  for (int64_t width : {16, 32, 48, 64, 80, 8})
    x = b.fullyConnected(x, b.constant(Random(1).floats({width, b.type(x).dim(1).value()})));
  b.output("y", x);
  EXPECT_LE(must(planMemory(scheduled(b))).size, 4 * 1024 * (64 + 80) + 2 * MemoryPlan::slack);
}

TEST(Fusion, ACacheIsNeitherCopiedNorKeptInFloat) {
  Builder b;
  Dim seen = Dim::symbol("seen", {0, 99});
  ValueId x = b.quantize(b.input("x", {4, 1, 32}), grid);
  ValueId past = b.quantize(b.input("past", {4, seen, 32}), grid);
  ValueId keys = b.quantized(grid).concat({past, x}, 1);
  ValueId columns = b.quantized(grid).transpose(keys, {0, 2, 1});
  b.output("scores", b.matMul(x, columns));
  b.output("present", b.dequantize(keys));
  Program program = scheduled(b, {{"present", "past"}});
  for (const Kernel &kernel : program.kernels) {
    if (const auto *product = std::get_if<Contraction>(&kernel.form)) {
      const Buffer &cache = program.buffer(product->weights.buffer);
      EXPECT_EQ(cache.role, BufferRole::Cache);
      EXPECT_EQ(cache.kind, UInt8);
    } else {
      EXPECT_TRUE(isStatic(kernel.extents)) << program;
    }
  }
}

TEST(Trimming, LeavesOnlyKeysAndValuesWholeBeforeOneToken) {
  Builder b;
  auto project = [&](ValueId x) {
    return b.fullyConnected(x, b.constant(Random(1).floats({8, 8})));
  };
  ValueId x = b.input("x", {1, 50, 8});
  ValueId mixed = b.op("Attention", {project(x), project(x), project(x)}, {{"scale", 1.0F}});
  b.output("y", b.op("Gather", {project(b.add(x, mixed)), b.constant(Tensor::scalar<int64_t>(49))},
                     {{"axis", 1}}));
  Dim multiplyAdds;
  for (const Kernel &kernel : scheduled(b).kernels)
    multiplyAdds = multiplyAdds + multiplyAddsOf(kernel);
  EXPECT_EQ(multiplyAdds, 2 * 50 * 8 * 8 + 2 * 50 * 8 + 2 * 8 * 8);
}

TEST(Expressions, KnownRangesRemoveChecks) {
  auto count = [](const Range &range, ExprOp op) {
    Expr code = roundToCode(Expr::accumulator(Float32, range), Expr::number(Int32, 3), UInt8);
    int found = 0;
    forEachNode({&code, 1}, [&](const Expr &node) { found += node.op() == op; });
    return found;
  };
  EXPECT_EQ(count(Range::full(Float32), ExprOp::Select), 1);
  EXPECT_EQ(count({-1e4, 1e4}, ExprOp::Select), 0);
  EXPECT_EQ(count({-1e4, 1e4}, ExprOp::Min), 1);
  EXPECT_EQ(count({0, 100}, ExprOp::Min), 0);
}

} // namespace
} // namespace qc::test
