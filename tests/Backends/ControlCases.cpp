// Branches and loops.
#include "OpCases.h"

#include <cmath>

namespace qc::test {
namespace {

using enum ElemKind;

std::shared_ptr<const Graph> bodyOf(Builder &builder, const ValueIds &outputs) {
  for (size_t i = 0; i < outputs.size(); ++i)
    builder.output(concat("output", i), outputs[i]);
  return std::make_shared<const Graph>(must(builder.finish()));
}

void branches(Trial &t, Random &random) {
  Tensor x = random.floats({3, 20});
  Builder first, second;
  ValueId a = first.input("x", x.type()), b = second.input("x", x.type());
  Bodies bodies = {bodyOf(first, {first.relu(a), a}),
                   bodyOf(second, {second.add(b, b), second.constant(x)})};
  for (bool holds : {true, false}) {
    ValueId result = t.node(
        {.op = "If", .operands = {t.given(Tensor::scalar(holds)), t.given(x)}, .bodies = bodies});
    t.expect(t.op("Neg", {result}),
             mapped(x, [&](double v) { return holds ? -std::max(v, 0.0) : -2 * v; }));
    t.expect(t.result(result, 1), x);
  }
}

/// (a, b) becomes (b, a + b + step), which swaps one variable into another.
void fibonacci(Trial &t, Random &) {
  Builder body;
  ValueId round = body.input("round", {}, Int64);
  ValueId a = body.input("a", {2}), b = body.input("b", {2}), step = body.input("step", {2});
  ValueId always = body.constant(Tensor::scalar(true));
  auto pair = [&](float first, float second) {
    return t.given(Tensor::of<float>({2}, {first, second}));
  };
  ValueId last = t.node(
      {.op = "Loop",
       .operands = {t.constant(Tensor::scalar(true)), pair(0, 0), pair(1, 0), t.relu(pair(0, 1))},
       .attributes = {{"carried", 2}, {"trips", Shape{5}}},
       .bodies = {bodyOf(body, {always, b, body.add(body.add(a, b), step), a, round})}});
  t.expect(last, {{2}, Numbers{5, 7}});
  t.expect(t.result(last, 1), {{2}, Numbers{8, 12}});
  t.expect(t.result(last, 2), {{5, 2}, Numbers{0, 0, 1, 0, 1, 1, 2, 2, 3, 4}});
  t.expect(t.result(last, 3), {{5}, Numbers{0, 1, 2, 3, 4}});
}

/// Doubles until 100 is passed, so the data decides how much is stacked.
void stopsEarly(Trial &t, Random &) {
  for (bool starts : {true, false}) {
    Builder body;
    body.input("round", {}, Int64);
    ValueId x = body.input("x", Shape{});
    ValueId doubled = body.add(x, x);
    ValueId last = t.node(
        {.op = "Loop",
         .operands = {t.given(Tensor::scalar(starts)), t.given(Tensor::scalar(9.0F))},
         .attributes = {{"carried", 1},
                        {"trips", Shape{50}},
                        {"count_name", concat("rounds", starts)}},
         .bodies = {bodyOf(body, {body.op("Less", {doubled, body.scalar(100)}), doubled, x})}});
    t.expect(last, {{}, Numbers{starts ? 144.0 : 9.0}});
    t.expect(t.op("Neg", {t.result(last, 1)}),
             starts ? Array({4}, Numbers{-9, -18, -36, -72}) : Array({0}, Numbers{}));
  }
}

} // namespace

OpCases controlCases() { return {{"If", branches}, {"Loop", fibonacci}, {"Loop", stopsEarly}}; }

} // namespace qc::test
