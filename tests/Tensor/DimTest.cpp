// Symbolic dimensions against plain integers.
#include "Testing.h"

#include <cmath>

namespace qc::test {
namespace {

Dim n() { return Dim::symbol("n"); }
Dim m() { return Dim::symbol("m"); }

/// An expression, and its value at the sizes that it was drawn for.
struct Sample {
  Dim dim;
  int64_t value;
};

Sample draw(Random &random, const DimBindings &sizes, int depth) {
  if (depth == 0 || random.chance(0.15F)) {
    int64_t constant = random.integer(-6, 6);
    std::string name = random.pick({"n", "m"});
    return random.chance() ? Sample{constant, constant} : Sample{Dim::symbol(name), sizes.at(name)};
  }
  Sample a = draw(random, sizes, depth - 1);
  Sample b = draw(random, sizes, depth - 1);
  switch (random.integer(0, 5)) {
  case 0:
    return {a.dim + b.dim, a.value + b.value};
  case 1:
    return {a.dim - b.dim, a.value - b.value};
  case 2:
    return {a.dim * b.dim, a.value * b.value};
  case 3:
    return {min(a.dim, b.dim), std::min(a.value, b.value)};
  case 4:
    return {max(a.dim, b.dim), std::max(a.value, b.value)};
  default:
    // A common factor cancels before anyone knows that it is zero.
    if (b.value == 0)
      return a;
    return {floorDiv(a.dim, b.dim),
            static_cast<int64_t>(std::floor(static_cast<double>(a.value) / b.value))};
  }
}

TEST(Dim, AgreesWithIntegers) {
  Random random(1);
  for (int i = 0; i < 3000; ++i) {
    DimBindings sizes = {{"n", random.integer(0, 9)}, {"m", random.integer(0, 9)}};
    auto [dim, value] = draw(random, sizes, 3);
    SCOPED_TRACE(concat(dim, " with n = ", sizes["n"], " and m = ", sizes["m"]));
    ASSERT_EQ(dim.bind(sizes), value);
    ASSERT_EQ(dim.bind({{"n", sizes["n"]}}).bind(sizes), value);
    ASSERT_TRUE(value >= 0 || !dim.isNonNegative());
    ASSERT_TRUE(mayEqual(dim, value));
  }
}

TEST(Dim, EqualPolynomialsCompareEqual) {
  Random random(2);
  auto any = [&] { return draw(random, {{"n", 3}, {"m", 5}}, 2).dim; };
  for (int i = 0; i < 500; ++i) {
    Dim a = any(), b = any(), c = any();
    ASSERT_EQ(a * (b + c), c * a + b * a);
    ASSERT_EQ(a + b - a, b);
    ASSERT_EQ(floorDiv(a * 6, 3), a * 2);
  }
}

TEST(Dim, ChainsOfQuotientsHaveOneForm) {
  Random random(3);
  for (int i = 0; i < 500; ++i) {
    int64_t a = random.integer(1, 6), b = random.integer(1, 6);
    int64_t inner = random.integer(-9, 9), outer = random.integer(-9, 9);
    Dim chain = floorDiv(floorDiv(n() + inner, a) + outer, b);
    ASSERT_EQ(chain, floorDiv(n() + inner + (outer + b) * a, a * b) - 1);
    ASSERT_EQ(floorDiv((chain - 20) * m() * 12, (chain - 20) * 4), m() * 3);
    for (int64_t size = 0; size < 40; ++size)
      ASSERT_EQ(chain.bind({{"n", size}}).value(),
                std::floor((std::floor(static_cast<double>(size + inner) / a) + outer) / b));
  }
}

TEST(Dim, SimplifiesAndPrints) {
  for (const auto &[dim, text] :
       std::vector<std::pair<Dim, std::string>>{{n() * 2 - 1, "2*n - 1"},
                                                {floorDiv(n() * m() * 4, m() * 2), "2*n"},
                                                {floorDiv(n() * 4 + 3, 2), "2*n + 1"},
                                                {floorDiv(n() + 1, 2), "floorDiv(n + 1, 2)"},
                                                {floorDiv(n(), 0), "0"},
                                                {max(n(), 0), "n"},
                                                {min(n() + 1, n()), "n"},
                                                {min(n(), 5), "min(n, 5)"}})
    EXPECT_EQ(concat(dim), text);
  EXPECT_FALSE(mayEqual(n(), n() + 1));
}

TEST(Dim, ANameCannotImitateAnExpression) {
  EXPECT_NE(Dim::symbol("min(n, 5)"), min(n(), 5));
  EXPECT_NE(min(Dim::symbol("5"), n()), min(Dim(5), n()));
}

TEST(Dim, CollectsTheNamesThatRemain) {
  std::set<std::string> names;
  (floorDiv(n(), 3) + m() - m()).collectSymbols(names);
  EXPECT_EQ(names, std::set<std::string>{"n"});
}

TEST(Dim, SticksAtTheEndsOfInt64) {
  Dim huge = int64_t{1} << 62;
  EXPECT_EQ(huge * 4, INT64_MAX);
  EXPECT_EQ(huge + huge, INT64_MAX);
  EXPECT_EQ(huge * -4, -INT64_MAX);
  EXPECT_EQ(floorDiv(Dim(INT64_MIN), -1), INT64_MAX);
  EXPECT_EQ((n() * n()).bind({{"n", huge.value()}}), INT64_MAX);
}

TEST(Dim, AFormulaThatKeepsGrowingIsLostForGood) {
  const std::function<Dim(const Dim &, int)> steps[] = {
      [](const Dim &dim, int) { return dim * dim; },
      [](const Dim &dim, int) { return floorDiv(dim, 10007); },
      [](const Dim &dim, int) { return max(floorDiv(dim, 2), floorDiv(dim + 7, 3)); },
      [](const Dim &dim, int i) { return dim + Dim::symbol(concat(i)); },
      [](const Dim &dim, int i) { return dim * (Dim::symbol(concat(i)) + 1); }};
  auto verify = [](const Dim &dim) { return Type(ElemKind::Float32, {dim}).verify(); };
  for (const auto &step : steps) {
    Dim dim = n();
    int count = 0;
    for (; count < 1000 && verify(dim); ++count)
      dim = step(dim, count);
    EXPECT_GT(count, 7);
    Dim same = dim;
    for (const Dim &derived : {dim, dim - same, floorDiv(dim, same), min(dim, 0), max(dim, same)})
      EXPECT_TRUE(failsWith(verify(derived), "formula for a size is too long"));
  }
}

TEST(Shape, CountsAndStrides) {
  EXPECT_EQ(elementCount(Shape{n(), 3, 4}), n() * 12);
  EXPECT_EQ(elementCount(Shape{}), 1);
  EXPECT_EQ(denseStrides(Extents{2, 3, 4}), (Extents{12, 4, 1}));
  EXPECT_EQ(toString(bindShape({n(), m() + n()}, {{"n", 2}})), "[2, m + 2]");
}

} // namespace
} // namespace qc::test
