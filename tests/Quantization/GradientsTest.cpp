// Each rule of the backward pass, against differences of the forward one.
#include "Network.h"

#include "Tuning/Gradients.h"
#include "qc/Graph/Rewriter.h"

#include <numeric>

namespace qc::test {
namespace {

double dot(const Tensor &a, const Tensor &b) {
  return std::inner_product(a.values<float>().begin(), a.values<float>().end(),
                            b.values<float>().begin(), 0.0);
}

Tensor moved(Tensor from, const Tensor &direction, float step) {
  for (int64_t i = 0; i < from.size(); ++i)
    from.mutableValues<float>()[i] += step * direction.values<float>()[i];
  return from;
}

using Build = std::function<ValueId(Network &)>;

Build unary(const std::string &op, const Attributes &attributes = {}) {
  return [=](Network &b) { return b.op(op, {b.x}, attributes); };
}

/// The second operand depends on the input too, and is broadcast.
Build binary(const std::string &op) {
  return [=](Network &b) {
    return b.op(op, {b.x, b.add(b.mean(b.x, {1}), b.scalar(op == "Div" ? 3 : 0))});
  };
}

const std::map<std::string, Build> cases = {
    {"Add", binary("Add")},
    {"Sub", binary("Sub")},
    {"Mul", binary("Mul")},
    {"Div", binary("Div")},
    {"Max", binary("Max")},
    {"Relu", unary("Relu")},
    {"Gelu", unary("Gelu")},
    {"Clip", unary("Clip", {{"min", -0.5F}, {"max", 0.5F}})},
    {"Softmax", unary("Softmax", {{"axis", 1}})},
    {"LogSoftmax", unary("LogSoftmax", {{"axis", 3}})},
    {"Transpose", unary("Transpose", {{"perm", Ints{2, 0, 3, 1}}})},
    {"Reshape", unary("Reshape", {{"shape", Shape{8, 42}}})},
    {"Pad", unary("Pad", {{"pads", Ints{0, 0, 1, 2, 0, 0, 2, -1}}, {"value", 3.0F}})},
    {"Tile", unary("Tile", {{"repeats", Ints{1, 2, 1, 3}}})},
    {"ResizeNearest", unary("ResizeNearest", {{"scales", Floats{1, 1, 2, 2}}})},
    {"ReduceSum", unary("ReduceSum", {{"axes", Ints{1, 3}}, {"keepdims", 0}})},
    {"ReduceMax", unary("ReduceMax", {{"axes", Ints{2}}})},
    {"Slice", unary("Slice", {{"starts", Shape{0, 3, 1, 0}},
                              {"sizes", Shape{2, 2, 3, 6}},
                              {"steps", Ints{1, -2, 2, 1}}})},
    {"MaxPool", [](Network &b) { return b.maxPool(b.x, {3, 3}, {{2, 2}, {1, 1, 1, 1}}); }},
    {"AveragePool", [](Network &b) { return b.averagePool(b.x, {2, 3}, {{2, 2}}); }},
    {"Concat", [](Network &b) { return b.concat({b.sigmoid(b.x), b.floats({2, 1, 7, 6}), b.x}, 1); }},
    {"Where",
     [](Network &b) {
       return b.op("Where", {b.op("Less", {b.floats({7, 6}), b.scalar(0)}), b.x, b.sigmoid(b.x)});
     }},
    {"Conv",
     [](Network &b) {
       return b.conv(b.x, b.floats({6, 2, 3, 2}), b.floats({6}), {{2, 3}, {1, 0, 2, 1}, {1, 2}}, 2);
     }},
    {"ConvTranspose",
     [](Network &b) {
       return b.op("ConvTranspose", {b.x, b.floats({4, 3, 3, 3})},
                   {{"strides", Ints{2, 2}}, {"pads", Ints{1, 0, 1, 0}}, {"output_padding", Ints{1, 0}}});
     }},
    {"FullyConnected", [](Network &b) { return b.fullyConnected(b.x, b.floats({5, 6})); }},
    {"MatMul", [](Network &b) { return b.matMul(b.x, b.transpose(b.mean(b.x, {0}), {0, 1, 3, 2})); }},
    {"LayerNormalization",
     [](Network &b) { return b.op("LayerNormalization", {b.x, b.floats({6})}, {{"axis", 3}}); }},
    {"Attention", [](Network &b) { return b.op("Attention", {b.x, b.x, b.x}, {{"scale", 0.5F}}); }},
};

TEST(Gradients, MatchDifferences) {
  constexpr float step = 1e-3F;
  for (const auto &[name, build] : cases) {
    SCOPED_TRACE(name);
    Network b(1, {2, 4, 7, 6});
    b.output("y", build(b));
    Graph forward = must(expandComposites(must(b.finish())));
    Graph both = forward;
    ValueId x = both.inputs()[0], y = both.outputs()[0].value;
    Gradients seeds(both.values().size());
    seeds[indexOf(y)] = must(both.addInput("seed", both.type(y)));
    std::optional<ValueId> gradient = addGradients(both, seeds, {x})[indexOf(x)];
    ASSERT_TRUE(gradient && both.addOutput("gradient", *gradient));

    Tensor seed = b.random.floats(both.type(y).extents());
    Tensor actual = run(both, {b.sample, seed})[1];
    // Along the gradient itself a wrong one shows in full, and along another a missing part does.
    for (const Tensor &direction :
         {moved(Tensor(actual.type()), actual, 1 / std::sqrt(dot(actual, actual) / 336)),
          b.random.floats(b.sample.extents())}) {
      double expected = (dot(run(forward, {moved(b.sample, direction, step)})[0], seed) -
                         dot(run(forward, {moved(b.sample, direction, -step)})[0], seed)) /
                        (2 * step);
      EXPECT_NEAR(dot(actual, direction), expected,
                  0.02 * std::abs(expected) + 0.05 * std::sqrt(dot(actual, actual)));
    }
  }
}

} // namespace
} // namespace qc::test
