// Where codes go when some products ask for 16 bits and others for 8.
#include "Network.h"

#include "GraphWriter.h"

#include "qc/Onnx/Onnx.h"
#include "qc/Tensor/Codes.h"

namespace qc::test {
namespace {

/// Gives 16-bit inputs to the products whose result's name starts with "wide", and weights so fine
/// that all the error is the activations'.
class NamedWidths : public Recipe {
public:
  explicit NamedWidths(const Profile &profile) : profile_(profile) {}

  Result<RealRange> rangeOf(const Graph &graph, ValueId value, ElemKind) const override {
    return wholeRangeOf(graph, value);
  }
  Result<RealRange> wholeRangeOf(const Graph &graph, ValueId value) const override {
    return profile_.tensors.at(graph.value(value).name).range;
  }
  bool knows(const Graph &, ValueId) const override { return true; }
  ProductRecipe productRecipe(const Graph &graph, const Node &product) const override {
    const std::string &name = graph.value(product.result()).name;
    return {name.starts_with("wide") ? ElemKind::Int16 : ElemKind::Int8, name.ends_with("rows")};
  }
  Result<EncodedWeights> encode(const Graph &graph, const Node &product,
                                const std::optional<Quantization> &) override {
    return EncodedWeights{quantizeTensor(*graph.constant(product.operands[1]),
                                         Quantization::perTensor(ElemKind::Int16, 1e-4F, 0))};
  }

private:
  const Profile &profile_;
};

ValueId wide(Network &b, ValueId x, const std::string &name = "wide") {
  ValueId weights = b.floats({4, 4, 1, 1});
  return b.named(name).conv(x, weights);
}

TEST(MixedWidths, NoProductGetsCoarserCodesThanItAsksFor) {
  using Build = std::function<ValueId(Network &)>;
  auto withNarrow = [](Network &b, ValueId x, ValueId y) {
    b.output("narrow", b.layer(x));
    return y;
  };
  std::map<std::string, Build> cases = {
      {"Tanh(f)** Rescale(w)* Conv(w) Conv(q)",
       [&](Network &b) {
         ValueId t = b.op("Tanh", {b.x});
         return withNarrow(b, t, wide(b, t));
       }},
      {"Add(ff)** Conv(w) Quantize(f)* Conv(q)",
       [&](Network &b) { return withNarrow(b, b.x, wide(b, b.add(b.x, b.x))); }},
      {"Transpose(f)** Conv(w) Quantize(f)* Conv(q)",
       [&](Network &b) { return withNarrow(b, b.x, wide(b, b.transpose(b.x, {0, 1, 3, 2}))); }},
      {"Quantize(f)** Conv(w) Rescale(w)* Transpose(q)* Conv(q)",
       [&](Network &b) {
         ValueId y = wide(b, b.x);
         return withNarrow(b, b.transpose(b.x, {0, 1, 3, 2}), y);
       }},
      {"Quantize(f)** Conv(w) Add(fw)** Conv(w)",
       [](Network &b) { return wide(b, b.add(wide(b, b.x, "wide0"), b.x)); }},
      {"Quantize(f)** Attention(www)",
       [](Network &b) {
         return b.named("wide").op("Attention", {b.x, b.x, b.x}, {{"scale", 1.0F}});
       }},
      {"Abs(f) ReduceMax(f) ReduceMax(f) Div(f) Less(f) Where(ff) Div(f) Where(ff) Mul(ff)** "
       "Conv(w) Mul(ff)",
       [](Network &b) { return wide(b, b.x, "wide_rows"); }},
  };
  for (const auto &[expected, build] : cases) {
    SCOPED_TRACE(expected);
    Network b;
    b.end(build(b));
    NamedWidths recipe(b.recorded);
    auto [graph, summary] = must(writeQuantizedGraph(b.graph, recipe, {}));
    EXPECT_EQ(outline(graph), expected);
    EXPECT_EQ(summary.int16Share(), 1);
    std::vector<Tensor> results = run(graph, {b.sample});
    EXPECT_GT(sqnr(results.back(), run(b.graph, {b.sample}).back()), 70);
    EXPECT_EQ(run(must(parseOnnx(must(serializeOnnx(graph)))), {b.sample}, {"cpu"}), results);
  }
}

} // namespace
} // namespace qc::test
