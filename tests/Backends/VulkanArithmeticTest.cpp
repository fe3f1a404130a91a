// What Vulkan leaves open about floats, against this processor's IEEE arithmetic.
#include "Trial.h"

#include <cmath>

namespace qc::test {
namespace {

constexpr int64_t pairCount = 1 << 16;

/// Any bits, with many tiny values, special ones, and short fractions that make ties.
template <typename Float>
Float awkward(Random &random) {
  using Limits = std::numeric_limits<Float>;
  if (random.chance(0.05F))
    return random.pick<Float>({0, 1, Limits::infinity(), Limits::quiet_NaN(), Limits::max(),
                               Limits::min(), Limits::denorm_min()}) *
           random.pick<Float>({1, -1});
  int digits = random.pick({2, 7, Limits::digits});
  int lowest = Limits::min_exponent - Limits::digits;
  int64_t exponent = random.pick({random.integer(lowest, Limits::max_exponent),
                                  random.integer(lowest, lowest + 60), random.integer(-30, 30)});
  int64_t reach = (int64_t{1} << digits) - 1;
  return std::ldexp(static_cast<Float>(random.integer(-reach, reach)), exponent - digits);
}

template <typename Float>
class Pairs {
public:
  Pairs() {
    Random random(1);
    for (int64_t i = 0; i < pairCount; ++i) {
      first_.push_back(awkward<Float>(random));
      second_.push_back(awkward<Float>(random));
    }
    operands_ = {trial_.given(Tensor::of({pairCount}, first_)),
                 trial_.given(Tensor::of({pairCount}, second_))};
  }

  template <typename Function>
  void expect(const std::string &op, Function function, const Attributes &attributes = {}) {
    using Element = decltype(function(Float(), Float()));
    std::vector<Element> expected;
    for (int64_t i = 0; i < pairCount; ++i) {
      Element value = function(first_[i], second_[i]);
      expected.push_back(std::isnan(static_cast<double>(value))
                             ? std::numeric_limits<Element>::quiet_NaN()
                             : value);
    }
    bool isUnary = op == "Sqrt" || op == "Cast";
    trial_.expectBytes(trial_.op(op, isUnary ? ValueIds{operands_[0]} : operands_, attributes),
                       Tensor::of({pairCount}, expected));
  }

  void check() { trial_.check({{"vulkan", {.isReproducible = true}}}); }

private:
  Trial trial_;
  std::vector<Float> first_, second_;
  ValueIds operands_;
};

template <typename Float, typename Other>
void checkArithmetic() {
  Pairs<Float> pairs;
  pairs.expect("Add", std::plus<Float>());
  pairs.expect("Sub", std::minus<Float>());
  pairs.expect("Mul", std::multiplies<Float>());
  pairs.expect("Div", std::divides<Float>());
  pairs.expect("Sqrt", [](Float a, Float) { return std::sqrt(a); });
  pairs.expect("Less", std::less<Float>());
  pairs.expect("LessOrEqual", std::less_equal<Float>());
  pairs.expect("Equal", std::equal_to<Float>());
  pairs.expect("Cast", [](Float a, Float) { return a != 0; }, {{"to", "bool"}});
  pairs.expect("Cast", [](Float a, Float) { return static_cast<Other>(a); },
               {{"to", std::string(nameOf(kindOf<Other>))}});
  pairs.check();
}

TEST(VulkanArithmetic, IsIeeesInFloat32) { checkArithmetic<float, double>(); }

TEST(VulkanArithmetic, IsIeeesInFloat64) { checkArithmetic<double, float>(); }

TEST(VulkanArithmetic, RoundsLargeIntegersToEven) {
  Random random(2);
  Tensor integers = random.integers(Type(ElemKind::Int64, {pairCount}));
  for (int64_t &value : integers.mutableValues<int64_t>())
    value = (value >> random.integer(0, 40)) & ~random.pick<int64_t>({0, 0xff, 0xffff});
  std::vector<int32_t> narrow = integers.toVector<int32_t>();
  Trial t;
  for (const Tensor &tensor : {integers, Tensor::of({pairCount}, narrow)})
    t.expectBytes(t.op("Cast", {t.given(tensor)}, {{"to", "float32"}}),
                  Tensor::of({pairCount}, tensor.toVector<float>()));
  t.check({{"vulkan"}});
}

TEST(VulkanArithmetic, KeepsTheDenormalsOfFunctionsAndSums) {
  Random random(3);
  Builder b;
  ValueId x = b.input("x", {64, 40});
  ValueId tiny = b.op("Exp", {x});
  b.output("exp", tiny);
  b.output("softmax", b.softmax(b.concat({x, b.constant(random.floats({64, 1}))}, 1), 1));
  b.output("sum", b.op("ReduceSum", {tiny}, {{"axes", Ints{1}}}));
  b.output("largest", b.op("ReduceMax", {tiny}, {{"axes", Ints{0}}}));
  b.output("product", b.matMul(tiny, b.constant(random.floats({40, 7}))));
  b.output("log", b.op("Log", {tiny}));
  Graph graph = must(b.finish());
  std::vector inputs = {random.floats({64, 40}, -106, -88)};
  std::vector<Tensor> expected = run(graph, inputs);
  for (const char *device : {"", ":portable"}) {
    std::vector<Tensor> actual =
        run(graph, inputs, {"vulkan", {.isReproducible = true, .device = device}});
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(hasSameBytes(actual[i], expected[i])) << graph.outputs()[i].name;
  }
}

} // namespace
} // namespace qc::test
