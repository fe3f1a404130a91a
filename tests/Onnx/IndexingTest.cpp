// Ops that index, rank and resample keep their bytes through ONNX, and compile for ranges of sizes.
#include "Testing.h"
#include "qc/Graph/Rewriter.h"
#include "qc/Onnx/Onnx.h"

namespace qc::test {
namespace {

const Dim length = Dim::symbol("length");
const Quantization grid = Quantization::perTensor(ElemKind::Int8, 0.01F, 5);

struct Case {
  std::string name;
  /// `x` is [2, 3, length], and `i` [2, length] with values from 0 to 2.
  std::function<ValueId(Builder &, ValueId x, ValueId i)> build;
};

Case onX(const std::string &op, const Attributes &attributes) {
  return {op, [=](Builder &b, ValueId x, ValueId) { return b.op(op, {x}, attributes); }};
}

ValueId embeddingBag(Builder &b, ValueId x, ValueId i) {
  ValueId table = b.constant(Random(2).integers(Type(grid, {3, 5})));
  ValueId weights = b.reshape(b.mean(x, {1}), {2 * length});
  ValueId lengths = b.op("Sizes", {}, {{"values", Shape{length - 1, 0, length + 1}}});
  return b.op("EmbeddingBag", {table, b.reshape(i, {2 * length}), lengths, weights});
}

ValueId quantizedTopK(Builder &b, ValueId x, ValueId) {
  ValueId codes = b.quantize(x, grid);
  ValueId top = b.quantized(grid).op("TopK", {codes}, {{"axis", 2}, {"k", Shape{min(length, 5)}}});
  return b.add(top, b.op("Cast", {b.result(top, 1)}, {{"to", "float32"}}));
}

std::vector<Case> cases() {
  return {
      onX("MedianFilter", {{"width", 5}}),
      onX("NonZero", {{"count_name", "count"}}),
      onX("ResizeNearest", {{"sizes", Shape{2, 3, 7}}}),
      onX("ResizeLinear", {{"scales", Floats{1, 1, 1.5F}}}),
      onX("ResizeFiltered", {{"scales", Floats{1, 2, 0.5F}}, {"antialias", 1}}),
      {"EmbeddingBag", embeddingBag},
      {"TopK", quantizedTopK},
      {"MaskedSoftmax",
       [](Builder &b, ValueId x, ValueId i) {
         ValueId lengths = b.op("ReduceSum", {i}, {{"axes", Ints{1}}, {"keepdims", 0}});
         return b.op("MaskedSoftmax", {x, lengths}, {{"is_causal", 1}});
       }},
      {"BatchGather",
       [](Builder &b, ValueId x, ValueId i) {
         return b.op("BatchGather", {x, i}, {{"axis", 2}, {"batch_dims", 1}});
       }},
      {"NonMaxSuppression",
       [](Builder &b, ValueId x, ValueId) {
         ValueId boxes = b.transpose(b.concat({x, b.mean(x, {1})}, 1), {0, 2, 1});
         return b.op("NonMaxSuppression", {boxes, x},
                     {{"count_name", "count"}, {"max_output_boxes_per_class", 4}});
       }},
  };
}

class Indexing : public testing::TestWithParam<size_t> {};

TEST_P(Indexing, ServesARangeAndSurvivesExport) {
  Builder b;
  ValueId x = b.input("x", {2, 3, length});
  b.output("y", cases()[GetParam()].build(b, x, b.input("i", {2, length}, ElemKind::Int64)));
  Graph graph = must(b.finish());
  Graph again = must(parseOnnx(must(serializeOnnx(graph))));
  Graph ranged = must(boundDims(graph, {{"length", {3, 40}}}));
  // A Runner would fall back on code for each size.
  must(must(findBackend("interpreter"))->compile(ranged, {}));
  Runner runner = must(Runner::create(ranged, {.compile = {.isReproducible = true}}));
  Random random(1);
  for (int64_t size : {3, 40, 17}) {
    std::vector inputs = {random.floats({2, 3, size}),
                          random.integers(Type(ElemKind::Int64, {2, size}), 0, 2)};
    std::vector<Tensor> expected = run(graph, inputs);
    EXPECT_EQ(must(runner.run(inputs)), expected) << size;
    EXPECT_EQ(run(again, inputs), expected) << size;
  }
}

INSTANTIATE_TEST_SUITE_P(Ops, Indexing, testing::Range<size_t>(0, cases().size()),
                         [](const auto &info) { return cases()[info.param].name; });

} // namespace
} // namespace qc::test
