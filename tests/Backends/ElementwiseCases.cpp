// Element-wise ops against libm in double, on special values and over the whole range of float32.
#include "OpCases.h"

#include <bit>
#include <cmath>
#include <numbers>

namespace qc::test {
namespace {

using enum ElemKind;
using Limits = std::numeric_limits<float>;
using Unary = double (*)(double);
using Binary = double (*)(double, double);

constexpr Tolerance exact = {.tellsZerosApart = true};
constexpr Tolerance ulps(double count) {
  return {count * Limits::epsilon(), Limits::denorm_min(), true};
}
/// For formulas that subtract near 1, or whose intermediate values overflow.
constexpr Tolerance nearOne = {1e-6, 5e-7};
constexpr Tolerance normalsOnly = {1e-6, 1e-35};

Floats specialValues() {
  Floats values = {Limits::quiet_NaN()};
  for (float magnitude : {0.0F, Limits::denorm_min(), 1e-40F, Limits::min(), 0.49999997F, 0.5F,
                          1.0F, 1.5F, 2.0F, 2.5F, 3.0F, 88.72F, 88.73F, 103.9F, 8388607.5F,
                          8388609.0F, 0x1p31F, Limits::max(), Limits::infinity()})
    values.insert(values.end(), {magnitude, -magnitude});
  return values;
}

Tensor vectorOf(const Floats &values) { return Tensor::of({std::ssize(values)}, values); }

/// Every binade of both signs, and more densely where functions bend.
Tensor wholeRange(Random &random) {
  Floats values = specialValues();
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 400'009)
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  for (float reach : {1.0F, 5.0F, 110.0F})
    for (int i = 0; i < 3000; ++i)
      values.push_back(random.real(-reach, reach));
  return vectorOf(values);
}

OpCase unary(const std::string &op, Tolerance tolerance, Unary formula,
             const Attributes &attributes = {}) {
  return {op, [=](Trial &t, Random &random) {
            Tensor x = wholeRange(random);
            t.expect(t.op(op, {t.given(x)}, attributes), mapped(x, formula), tolerance);
          }};
}

auto wave(const std::string &op, double (*function)(double)) {
  return [=](Trial &t, Random &random) {
    for (float reach : {1e-3F, 7.0F, 1e7F}) {
      Tensor x = random.floats({500}, -reach, reach);
      t.expect(t.op(op, {t.given(x)}), mapped(x, function), {.absolute = 3e-7});
    }
  };
}

/// Every float16, and the floats on and beside each tie, against the compiler's own conversion.
void halves(Trial &t, Random &) {
  std::vector<Half> all;
  std::vector<float> ties;
  for (uint16_t bits = 0; bits <= 0x7c00; ++bits) {
    auto half = std::bit_cast<Half>(static_cast<uint16_t>(bits | (bits % 3 == 0 ? 0x8000 : 0)));
    float tie = std::bit_cast<float>(std::bit_cast<uint32_t>(static_cast<float>(half)) + 0x1000);
    all.push_back(half);
    if (bits < 0x7c00)
      ties.insert(ties.end(),
                  {tie, std::nextafter(tie, 0.0F), tie * 1.0000002F, (bits + 0.5F) * 0x1p-24F});
  }
  t.expectBytes(t.op("Cast", {t.given(Tensor::of({std::ssize(all)}, all))}, {{"to", "float32"}}),
                Tensor::of({std::ssize(all)}, std::vector<float>(all.begin(), all.end())));
  t.expectBytes(t.op("Cast", {t.given(Tensor::of({std::ssize(ties)}, ties))}, {{"to", "float16"}}),
                Tensor::of({std::ssize(ties)}, std::vector<Half>(ties.begin(), ties.end())));
}

/// Every value of `a` against every value of `b`.
void expectOnPairs(Trial &t, const std::string &op, const Tensor &a, const Tensor &b,
                   Binary formula, Tolerance tolerance = {}) {
  Tensor column = a.withType(Type(a.kind(), {a.size(), 1}));
  t.expect(t.op(op, {t.given(column), t.given(b)}), combined(column, b, formula), tolerance);
}

OpCase binary(const std::string &op, Tolerance tolerance, Binary formula) {
  return {op, [=](Trial &t, Random &) {
            Tensor x = vectorOf(specialValues());
            expectOnPairs(t, op, x, x, formula, tolerance);
          }};
}

/// The operands are small enough that no result overflows, and `b` is never 0.
OpCase onIntegers(const std::string &op, Binary formula) {
  return {op, [=](Trial &t, Random &random) {
            for (ElemKind kind : {Int8, Int32, Int64})
              expectOnPairs(t, op, random.integers(Type(kind, {9}), -11, 11),
                            random.integers(Type(kind, {19}), kind == Int32 ? 1 : -11,
                                            kind == Int32 ? 11 : -1),
                            formula);
          }};
}

/// Codes with the top bit set tell an unsigned comparison from a signed one.
OpCase onUnsigned(const std::string &op, Binary formula) {
  return {op, [=](Trial &t, Random &random) {
            for (ElemKind kind : {UInt8, UInt32}) {
              Tensor x = random.integers(Type(kind, {19}), 1, highestOf(kind));
              expectOnPairs(t, op, x, x, formula);
            }
          }};
}

OpCase onBools(const std::string &op, Binary formula) {
  return {op, [=](Trial &t, Random &random) {
            Tensor x = random.integers(Type(Bool, {19}));
            expectOnPairs(t, op, x, x, formula);
          }};
}

double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }
double elu(double x, double alpha) { return x < 0 ? alpha * std::expm1(x) : x; }
double power(double a, double b) { return std::pow(a, b); }

OpCases functionCases() {
  return {
      unary("Identity", exact, [](double x) { return x; }),
      unary("Abs", exact, std::fabs),
      unary("Neg", exact, [](double x) { return -x; }),
      unary("Sign", {}, [](double x) { return std::isnan(x) ? x : (x > 0) - (x < 0); }),
      unary("Reciprocal", exact, [](double x) { return 1 / x; }),
      unary("Sqrt", exact, std::sqrt),
      unary("Floor", exact, std::floor),
      unary("Ceil", exact, std::ceil),
      unary("Round", exact, std::nearbyint),
      unary("Exp", ulps(3), std::exp),
      unary("Log", ulps(3), std::log),
      unary("Tanh", ulps(4), std::tanh),
      unary("Erf", ulps(5), std::erf),
      {"Sin", wave("Sin", std::sin)},
      {"Cos", wave("Cos", std::cos)},
      {"Cast", halves},
      unary("Relu", {}, [](double x) { return x < 0 ? 0 : x; }),
      unary("Sigmoid", normalsOnly, [](double x) { return 1 / (1 + std::exp(-x)); }),
      unary("Softplus", normalsOnly, softplus),
      unary("Softsign", ulps(1), [](double x) { return x / (1 + std::abs(x)); }),
      unary("Mish", normalsOnly, [](double x) { return x * std::tanh(softplus(x)); }),
      unary("HardSwish", nearOne, [](double x) { return x * std::clamp(x / 6 + 0.5, 0.0, 1.0); }),
      unary("HardSigmoid", nearOne, [](double x) { return std::clamp(x / 4 + 0.75, 0.0, 1.0); },
            {{"alpha", 0.25F}, {"beta", 0.75F}}),
      unary("Clip", {}, [](double x) { return std::clamp(x, -1.0, 6.0); },
            {{"min", -1.0F}, {"max", 6.0F}}),
      unary("Clip", exact, [](double x) { return x; }),
      unary("LeakyRelu", exact, [](double x) { return x < 0 ? x * 0.01F : x; }),
      unary("Swish", normalsOnly, [](double x) { return x / (1 + std::exp(-2 * x)); },
            {{"alpha", 2.0F}}),
      unary("Elu", nearOne, [](double x) { return elu(x, 2); }, {{"alpha", 2.0F}}),
      unary("Celu", nearOne, [](double x) { return 2 * elu(x / 2, 1); }, {{"alpha", 2.0F}}),
      unary("Selu", nearOne,
            [](double x) { return 1.0507009873554805 * elu(x, 1.673263242354377); }),
      unary("Gelu", nearOne, [](double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); }),
      unary("Gelu", nearOne, geluByTanh, {{"approximate", "tanh"}}),
  };
}

OpCases operatorCases() {
  struct Operator {
    std::string op;
    Binary formula;
    bool mayOverflow = false;
  };
  const std::vector<Operator> operators = {
      {"Add", [](double a, double b) { return a + b; }, true},
      {"Sub", [](double a, double b) { return a - b; }, true},
      {"Mul", [](double a, double b) { return a * b; }, true},
      {"PRelu", [](double a, double b) { return a < 0 ? a * b : a; }},
      {"Max", [](double a, double b) { return std::isunordered(a, b) ? NAN : std::max(a, b); }},
      {"Min", [](double a, double b) { return std::isunordered(a, b) ? NAN : std::min(a, b); }},
      {"Equal", [](double a, double b) -> double { return a == b; }},
      {"Less", [](double a, double b) -> double { return a < b; }},
      {"LessOrEqual", [](double a, double b) -> double { return a <= b; }},
      {"Greater", [](double a, double b) -> double { return a > b; }},
      {"GreaterOrEqual", [](double a, double b) -> double { return a >= b; }},
  };
  Binary truncatedQuotient = [](double a, double b) { return std::trunc(a / b); };
  OpCases cases = {
      binary("Div", exact, [](double a, double b) { return a / b; }),
      onIntegers("Div", truncatedQuotient),
      onUnsigned("Div", truncatedQuotient),
      onBools("And", [](double a, double b) { return a * b; }),
      onBools("Or", [](double a, double b) { return std::max(a, b); }),
      onBools("Xor", [](double a, double b) { return std::abs(a - b); }),
  };
  for (const auto &[op, formula, mayOverflow] : operators) {
    cases.push_back(binary(op, exact, formula));
    cases.push_back(onIntegers(op, formula));
    if (!mayOverflow)
      cases.push_back(onUnsigned(op, formula));
  }
  return cases;
}

void powers(Trial &t, Random &random) {
  expectOnPairs(t, "Pow", random.floats({200}, 0.01F, 30), random.floats({50}, -4, 4), power,
                ulps(20));
  // The error grows with the logarithm of the result, and can carry the largest float to infinity.
  Floats bases = specialValues();
  std::erase_if(bases, [](float base) { return std::abs(base) == Limits::max(); });
  expectOnPairs(t, "Pow", vectorOf(bases), vectorOf(specialValues()), power, ulps(150));
  Tensor x = wholeRange(random);
  for (float exponent : {0.0F, 1.0F, 2.0F, 3.0F, -1.0F, -2.0F})
    t.expect(t.op("Pow", {t.given(x), t.scalar(exponent)}),
             combined(x, Tensor::scalar(exponent), power), ulps(2));
}

void casts(Trial &t, Random &random) {
  auto cast = [&](const Tensor &x, ElemKind to) {
    return t.op("Cast", {t.given(x)}, {{"to", std::string(nameOf(to))}});
  };
  Tensor floats = wholeRange(random);
  for (ElemKind to : {Int8, UInt8, Int16, UInt16, Int32, UInt32, Int64})
    t.expect(cast(floats, to), mapped(floats, [to](double x) {
               return std::isnan(x)
                          ? 0
                          : std::clamp<double>(std::trunc(x), lowestOf(to), highestOf(to));
             }));
  t.expect(cast(floats, Bool), mapped(floats, [](double x) { return x != 0; }));
  t.expect(cast(floats, Float64), floats, exact);
  for (ElemKind from : {Bool, Int8, UInt16, Int32, UInt32}) {
    Tensor x = random.integers(Type(from, {37}));
    t.expect(cast(x, Float32), x);
    t.expect(cast(x, Int64), x);
  }
  Tensor wide = random.integers(Type(Int64, {37}));
  t.expectBytes(cast(wide, Int16), Tensor::of({37}, wide.toVector<int16_t>()));
  t.expectBytes(cast(wide, Float32), Tensor::of({37}, wide.toVector<float>()));
}

void conversions(Trial &t, const std::string &op, const Tensor &x) {
  for (const Quantization &grid :
       {Quantization::perTensor(UInt8, 0.3F, 0), Quantization::perTensor(Int8, 0.011F, -7),
        Quantization::perTensor(Int16, 0.003F, 900), Quantization::perTensor(Int32, 1e-6F, -5)}) {
    ValueId operand = t.given(x);
    t.expect(t.quantized(grid).op(op, {operand}), x);
  }
}

OpCases otherCases() {
  return {
      {"Pow", powers},
      {"Cast", casts},
      {"Add",
       [](Trial &t, Random &) {
         Tensor x = Tensor::of<int64_t>({2}, {(int64_t{1} << 60) + 1, INT64_MIN + 1});
         t.expectBytes(t.add(t.given(x), t.constant(Tensor::scalar<int64_t>(2))),
                       Tensor::of<int64_t>({2}, {(int64_t{1} << 60) + 3, INT64_MIN + 3}));
       }},
      {"Not",
       [](Trial &t, Random &random) {
         Tensor x = random.integers(Type(Bool, {37}));
         t.expect(t.op("Not", {t.given(x)}), mapped(x, [](double v) { return 1 - v; }));
       }},
      {"Where",
       [](Trial &t, Random &random) {
         Tensor mask = random.integers(Type(Bool, {5, 1, 19}));
         Tensor a = random.floats({3, 1});
         Tensor b = random.floats({19});
         t.expect(
             t.op("Where", {t.given(mask), t.given(a), t.given(b)}),
             {{5, 3, 19}, [&](const Extents &i) { return Array(Array(mask)(i) != 0 ? a : b)(i); }});
       }},
      {"Quantize",
       [](Trial &t, Random &random) { conversions(t, "Quantize", wholeRange(random)); }},
      {"Quantize",
       [](Trial &t, Random &) {
         Quantization grid = Quantization::perTensor(Int8, 0.5F, 1);
         Tensor ties = vectorOf({-1.25F, -0.75F, -0.25F, 0.25F, 0.75F, 1.25F});
         t.expectBytes(t.quantize(t.given(ties), grid),
                       Tensor::of<int8_t>({6}, {-1, -1, 1, 1, 3, 3}).withType(Type(grid, {6})));
       }},
      {"Rescale",
       [](Trial &t, Random &random) {
         conversions(t, "Rescale",
                     random.integers(Type(Quantization::perTensor(UInt8, 0.125F, 99), {999})));
       }},
      {"Dequantize",
       [](Trial &t, Random &random) {
         for (ElemKind kind : {Int8, UInt8, Int16, UInt16, Int32}) {
           Tensor x = random.integers(Type(Quantization::perTensor(kind, 0.3F, 11), {99}));
           t.expect(t.dequantize(t.given(x)), x, exact);
         }
       }},
  };
}

} // namespace

OpCases elementwiseCases() {
  OpCases cases;
  for (auto family : {functionCases, operatorCases, otherCases})
    std::ranges::copy(family(), std::back_inserter(cases));
  return cases;
}

} // namespace qc::test
