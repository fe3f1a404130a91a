// What the quantizer makes of a graph for a backend with limits, and when every node must have
// codes.
#include "Network.h"

#include "qc/Backends/Interpreter.h"
#include "qc/Onnx/Onnx.h"
#include "qc/Tensor/Codes.h"

namespace qc::test {
namespace {

using enum ElemKind;
using Limits = std::map<std::string, Support>;
using Build = std::function<ValueId(Network &)>;

class LimitedBackend : public Backend {
public:
  explicit LimitedBackend(Limits limits) : limits_(std::move(limits)) {}

  Result<std::unique_ptr<Executable>> compile(const Graph &graph,
                                              const CompileOptions &options) const override {
    return makeInterpreter()->compile(graph, options);
  }
  Support support(const Graph &, const Node &node, ElemKind) const override {
    return limits_.contains(node.op->name) ? limits_.at(node.op->name) : Support::Direct;
  }

private:
  Limits limits_;
};

std::string backendWith(const Limits &limits) {
  std::string name = concat("limited", backendNames().size());
  EXPECT_TRUE(registerBackend(name, std::make_shared<LimitedBackend>(limits)));
  return name;
}

/// The largest error as a share of the largest float result. The bytes are the same on both
/// backends, and after saving and loading.
double errorOf(const Network &b, const Graph &quantized) {
  std::vector<Tensor> results = run(quantized, {b.sample});
  EXPECT_EQ(run(quantized, {b.sample}, {"cpu"}), results);
  EXPECT_EQ(run(must(parseOnnx(must(serializeOnnx(quantized)))), {b.sample}), results);
  std::vector<double> right = run(b.graph, {b.sample}).back().toVector<double>();
  std::vector<double> ours = results.back().toVector<double>();
  double peak = 0, error = 0;
  for (size_t i = 0; i < right.size(); ++i) {
    peak = std::max(peak, std::abs(right[i]));
    error = std::isnan(ours[i]) ? HUGE_VAL : std::max(error, std::abs(ours[i] - right[i]));
  }
  return error / peak;
}

const Node &only(const Graph &graph, std::string_view op) {
  auto isOp = [&](const Node &node) { return node.is(op); };
  if (std::ranges::count_if(graph.nodes(), isOp) != 1)
    throw std::runtime_error(concat("there is not one ", op, " in ", outline(graph)));
  return *std::ranges::find_if(graph.nodes(), isOp);
}

ValueId slice(Builder &b, ValueId x, const Shape &starts, const Shape &sizes) {
  return b.op("Slice", {x},
              {{"starts", starts}, {"sizes", sizes}, {"steps", Ints(sizes.size(), 1)}});
}

TEST(UnsupportedNode, StaysInFloatIsReportedAndFailsRequireAll) {
  Network b;
  ValueId first = b.layer(b.x);
  b.end(b.layer(b.named("soft").softmax(first, 1)));
  QuantizeOptions options{.backend = backendWith({{"Softmax", Support::None}})};
  auto [graph, summary] = b.quantized(options);
  EXPECT_EQ(outline(graph), "Quantize(f)* Conv(q) Softmax(f) Quantize(f)* Conv(q)");
  ASSERT_EQ(summary.leftInFloat.size(), 1);
  EXPECT_EQ(summary.leftInFloat[0].node, "Softmax 'soft'");
  EXPECT_LT(errorOf(b, graph), 0.03);

  options.requireAll = true;
  EXPECT_TRUE(failsWith(quantize(b.graph, b.recorded, options), "Softmax 'soft' cannot be"));
  for (const char *pattern : {"soft", "op:Softmax"}) {
    options.keepFloat = {pattern};
    graph = b.quantized(options).graph;
    EXPECT_EQ(outline(graph), "Quantize(f)* Conv(q)* Dequantize(q) Softmax(f) Quantize(f)* "
                              "Conv(q)* Dequantize(q)");
    EXPECT_LT(errorOf(b, graph), 0.03);
  }

  summary = b.quantized({.backend = backendWith({{"Conv", Support::None}})}).summary;
  EXPECT_EQ(summary.floatShare(), 1);
  EXPECT_TRUE(failsWith(quantize(b.graph, b.recorded, {.backend = "none"}), "no backend 'none'"));
}

TEST(RequireAll, RefusesConstantsThatNoCodeHolds) {
  Network b;
  b.end(b.layer(b.op("Max", {b.x, b.constant(Tensor::scalar(-INFINITY), "floor")})));
  EXPECT_TRUE(failsWith(quantize(b.graph, b.recorded, {.requireAll = true}), "'floor' holds NaN"));
}

TEST(Tables, StandForChainsOfFunctionsAndChangeNoBit) {
  Limits tables;
  for (const char *op : {"Log", "Sigmoid", "Tanh", "Gelu", "Exp"})
    tables[op] = Support::Lookup;
  std::string backend = backendWith(tables);
  for (const std::vector<std::string> &chain : std::vector<std::vector<std::string>>{
           {"Sigmoid"}, {"Tanh"}, {"Gelu"}, {"Sigmoid", "Log"}, {"Tanh", "Neg", "Exp"}}) {
    SCOPED_TRACE(join(chain));
    Network b;
    ValueId y = b.x;
    for (const std::string &op : chain)
      y = b.op(op, {y});
    b.end(y);
    Graph graph = b.quantized({.requireAll = true, .backend = backend}).graph;
    EXPECT_EQ(outline(graph), "Quantize(f)* Lookup(q)* Dequantize(q)");
    EXPECT_LT(errorOf(b, graph), 0.01);
    Graph direct = b.quantized({.requireAll = true}).graph;
    EXPECT_EQ(direct.nodes().size(), chain.size() + 2);
    EXPECT_EQ(run(direct, {b.sample}), run(graph, {b.sample}));
  }
  Network b;
  b.end(b.layer(b.sigmoid(b.layer(b.x))));
  EXPECT_EQ(outline(b.quantized({.granularity = Granularity::Tensor, .backend = backend}).graph),
            "Quantize(f)* Conv(q)* Lookup(q)* Conv(q)");
}

TEST(Tables, SpendNoCodesWhereTheFunctionIsFlat) {
  for (auto [op, reach] : {std::pair("Sigmoid", 6.5), {"Tanh", 3.3}}) {
    Network b;
    b.end(b.op(op, {b.mul(b.x, b.scalar(50))}));
    Graph graph = b.quantized({.requireAll = true}).graph;
    EXPECT_LT(graph.type(only(graph, op).operands[0]).quantization().scales[0] * 127.5, reach);
  }
}

TEST(Lowering, MakesMatrixProductsFromTheSameProfile) {
  std::string backend =
      backendWith({{"FullyConnected", Support::Lowered}, {"Conv", Support::Lowered}});
  std::map<std::string, Build> cases = {
      {"fully connected",
       [](Network &b) { return b.fullyConnected(b.x, b.floats({5, 6}), b.floats({5})); }},
      {"no bias", [](Network &b) { return b.layer(b.fullyConnected(b.x, b.floats({5, 6}))); }},
      {"padded", [](Network &b) { return b.layer(b.relu(b.layer(b.x, 6, 3))); }},
      {"grouped, strided and dilated",
       [](Network &b) {
         return b.conv(b.x, b.floats({6, 2, 2, 3}), {}, {{2, 1}, {1, 0, 0, 2}, {1, 2}}, 2);
       }},
      {"padded to keep its size",
       [](Network &b) {
         return b.op("Conv", {b.x, b.floats({3, 4, 2, 3})},
                     {{"auto_pad", "SAME_LOWER"}, {"strides", Ints{1, 2}}});
       }},
  };
  for (const auto &[name, build] : cases)
    for (Granularity granularity : {Granularity::Tensor, Granularity::Channel}) {
      SCOPED_TRACE(name);
      Network b;
      b.end(build(b));
      auto [graph, summary] = b.quantized({.granularity = granularity, .backend = backend});
      EXPECT_EQ(summary.int8Share(), 1);
      for (const Node &node : graph.nodes())
        if (node.op->rule == QuantRule::Multiplies)
          EXPECT_TRUE(node.is("MatMul") && graph.type(node.operands[0]).isQuantized() &&
                      graph.type(node.operands[1]).isQuantized());
      EXPECT_LT(errorOf(b, graph), 0.03);
    }
}

TEST(RequireAll, MovingOpsPassParametersOnAndOthersTakeTheirOwn) {
  std::map<std::string, std::pair<bool, Build>> cases = {
      {"Slice", {true, [](Network &b) { return slice(b, b.x, {0, 1, 0, 0}, {1, 1, 2, 2}); }}},
      {"Reshape", {true, [](Network &b) { return b.reshape(b.x, {4, 36}); }}},
      {"Transpose", {true, [](Network &b) { return b.transpose(b.x, {0, 2, 3, 1}); }}},
      {"Gather",
       {true,
        [](Network &b) {
          return b.op("Gather", {b.x, b.constant(Tensor::of<int64_t>({2}, {3, 0}))}, {{"axis", 1}});
        }}},
      {"Tile",
       {true, [](Network &b) { return b.op("Tile", {b.x}, {{"repeats", Ints{1, 2, 1, 1}}}); }}},
      {"MaxPool", {true, [](Network &b) { return b.maxPool(b.x, {3, 3}); }}},
      {"TopK",
       {true, [](Network &b) { return b.op("TopK", {b.x}, {{"axis", 3}, {"k", Shape{2}}}); }}},
      {"AveragePool", {false, [](Network &b) { return b.averagePool(b.x, {2, 2}); }}},
      {"Softmax", {false, [](Network &b) { return b.softmax(b.x, 1); }}},
      {"LRN",
       {false, [](Network &b) { return b.op("LRN", {b.x}, {{"size", 3}, {"bias", 9.0F}}); }}},
      {"Where",
       {false,
        [](Network &b) {
          ValueId rows = b.constant(Tensor::of<bool>({6}, {true, false, true}));
          return b.op("Where", {rows, b.x, b.floats({6}, 5)});
        }}},
  };
  for (const auto &[op, test] : cases) {
    SCOPED_TRACE(op);
    Network b;
    b.end(test.second(b));
    Graph graph = b.quantized({.requireAll = true}).graph;
    const Node &node = only(graph, op);
    for (ValueId operand : node.operands)
      EXPECT_NE(graph.type(operand).kind(), Float32);
    const Type &from = graph.type(node.operands[op == "Where" ? 1 : 0]);
    ASSERT_TRUE(from.isQuantized() && graph.type(node.result()).isQuantized());
    EXPECT_EQ(from.quantization() == graph.type(node.result()).quantization(), test.first);
    EXPECT_EQ(graph.type(graph.inputs()[0]), b.graph.type(b.graph.inputs()[0]));
    EXPECT_LT(errorOf(b, graph), 0.02);
  }
}

TEST(RequireAll, TopKReadsCodesWhenOnlyItsIndicesAreRead) {
  Network b(1, {1, 6});
  b.sample = Tensor::of<float>({1, 6}, {-3, 0.5, 9, -1, 8.5, 4});
  b.end(b.result(b.op("TopK", {b.x}, {{"axis", 1}, {"k", Shape{5}}}), 1));
  Graph graph = b.quantized({.requireAll = true}).graph;
  EXPECT_TRUE(graph.type(only(graph, "TopK").operands[0]).isQuantized());
  EXPECT_EQ(errorOf(b, graph), 0);
}

TEST(RequireAll, ReluGivesExactlyZeroUnderEverySchema) {
  Network b;
  b.end(b.relu(b.x));
  for (Schema schema :
       {Schema::Asymmetric, Schema::Symmetric, Schema::SymmetricUnsigned, Schema::PowerOfTwo})
    for (const char *backend : {"interpreter", "cpu", "vulkan"}) {
      Tensor y =
          run(b.quantized({.schema = schema, .requireAll = true}).graph, {b.sample}, {backend})[0];
      for (int64_t i = 0; i < y.size(); ++i) {
        float x = b.sample.values<float>()[i];
        EXPECT_NEAR(y.values<float>()[i], std::max(x, 0.0F), x < 0 ? 0 : 0.01);
      }
    }
}

TEST(Rescale, FoldsIntoItsNeighbours) {
  const Quantization fine = Quantization::perTensor(Int8, 0.25F, 0);
  const Quantization last = Quantization::perTensor(Int8, 0.5F, 11);
  using Chain = std::function<ValueId(Builder &, ValueId)>;
  std::vector<std::tuple<std::string, Type, Chain>> cases = {
      {"Dequantize(q)", Type(last, {1}),
       [&](Builder &b, ValueId x) { return b.dequantize(b.rescale(b.rescale(x, last), fine)); }},
      {"Rescale(q)*", Type(fine, {1}),
       [&](Builder &b, ValueId x) {
         return b.rescale(b.rescale(x, Quantization::perTensor(Int8, 3, 0)), last);
       }},
      {"", Type(last, {1}), [&](Builder &b, ValueId x) { return b.rescale(x, last); }},
      {"Quantize(f)*", Type(Float32, {1}),
       [&](Builder &b, ValueId x) { return b.rescale(b.quantize(x, fine), last); }},
  };
  for (const auto &[expected, type, chain] : cases) {
    Builder b;
    b.output("y", chain(b, b.input("x", type)));
    Graph graph = must(foldRescales(must(b.finish())));
    EXPECT_EQ(outline(graph), expected);
    Tensor five = Tensor::of<float>({1}, {5});
    for (const char *backend : {"interpreter", "cpu", "vulkan"}) {
      Tensor y = run(graph, {type.isQuantized() ? quantizeTensor(five, type.quantization()) : five},
                     {backend})[0];
      EXPECT_EQ(y.toVector<float>()[0], y.type().isQuantized() ? 21 : 5);
    }
  }
}

TEST(RequireAll, RoundsNothingThatNoNodeComputes) {
  Network b;
  b.output("same", b.x);
  b.end(b.named("kept").relu(b.x));
  EXPECT_EQ(outline(b.quantized({.keepFloat = {"kept"}, .requireAll = true}).graph), "Relu(f)");
}

ValueId manyKindsOfLayer(Network &b) {
  ValueId y = b.maxPool(b.relu(b.layer(b.x, 10, 5, 2)), {2, 2}, {.strides = {2, 2}});
  y = b.averagePool(b.reshape(b.transpose(y, {0, 2, 3, 1}), {2, 2, 8, 10}), {2, 2},
                    {.strides = {2, 2}});
  y = b.fullyConnected(b.reshape(y, {2, 40}), b.floats({10, 40}, 0.3F), b.floats({10}));
  y = b.concat({slice(b, y, {0, 1}, {2, 8}), b.constant(Tensor::of({2, 2}, Floats(4, 0.5F)))}, 1);
  y = b.op("ReduceSum", {y}, {{"axes", Ints{0}}});
  y = b.op("Tile", {y}, {{"repeats", Ints{3, 1}}});
  ValueId other = b.floats({3, 10});
  ValueId larger = b.op("Max", {y, other});
  return b.op("Where", {b.op("LessOrEqual", {y, other}), larger, y});
}

ValueId twoRecurrentSteps(Network &b) {
  ValueId table = b.floats({20, 8});
  std::array<ValueId, 6> weights{};
  std::ranges::generate(weights, [&] { return b.floats({8, 8}, 0.4F); });
  ValueId bias = b.floats({8}, 0.1F);
  ValueId state = b.x;
  for (int64_t step = 0; step < 2; ++step) {
    ValueId word = b.op("Gather", {table, b.op("ArgMax", {b.add(b.x, b.floats({8}, 100))},
                                               {{"axis", 1}, {"keepdims", 0}})});
    auto gate = [&](size_t i, ValueId hidden) {
      return b.add(b.fullyConnected(word, weights[i], bias),
                   b.fullyConnected(hidden, weights[i + 3]));
    };
    ValueId reset = b.sigmoid(gate(0, state));
    ValueId update = b.sigmoid(gate(1, state));
    ValueId candidate = b.op("Tanh", {gate(2, b.mul(reset, state))});
    state = b.add(b.mul(b.sub(b.scalar(1), update), candidate), b.mul(update, state));
  }
  return b.op("TopK", {state}, {{"axis", 1}, {"k", Shape{3}}});
}

TEST(CompositeNetworks, StayWithinThreePercentWhereverTheyAreProfiledAndRun) {
  for (const auto &[build, shape] :
       {std::pair(&manyKindsOfLayer, Extents{2, 4, 8, 8}), {&twoRecurrentSteps, {4, 8}}})
    for (const char *profiler : {"interpreter", "cpu", "vulkan"}) {
      Network b(1, shape);
      b.end(build(b));
      b.recorded = must(profile(b.graph, *samplesFromMemory({{b.sample}}), {{profiler}}));
      for (bool requireAll : {false, true}) {
        auto [graph, summary] = b.quantized({.requireAll = requireAll});
        SCOPED_TRACE(outline(graph));
        EXPECT_EQ(summary.floatShare(), 0);
        EXPECT_LT(errorOf(b, graph), 0.03);
      }
    }
}

} // namespace
} // namespace qc::test
