// Ops that pick, place, rank or count elements, on tensors small enough to write out, and on random
// rows against the standard library.
#include "OpCases.h"

#include <cmath>
#include <numeric>

namespace qc::test {
namespace {

using enum ElemKind;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double notANumber = std::numeric_limits<double>::quiet_NaN();

template <typename T>
Tensor as(const Array &x) {
  return Tensor::of<T>(x.extents, {x.values.begin(), x.values.end()});
}

const Array sixNumbers{{2, 3}, Numbers{3, 1, 3, 4, 6, 5}};

/// The op on `x` in each float kind, and on `others`. Int64 ones are indices.
OpCase gives(const std::string &op, const Attributes &attributes, const Array &x,
             const std::vector<Tensor> &others, const Extents &extents, const Numbers &expected,
             double tolerance = 0) {
  return {op, [=](Trial &t, Random &) {
            for (const Tensor &first : {as<float>(x), as<Half>(x)}) {
              ValueIds operands = {t.given(first)};
              for (const Tensor &other : others)
                operands.push_back(t.given(other));
              t.expect(t.op(op, operands, attributes), {extents, expected},
                       {tolerance * (first.kind() == Float16 ? 1000 : 1)});
            }
          }};
}

Tensor indices(const Extents &extents, const Ints &values) { return Tensor::of(extents, values); }
Tensor reals(const Extents &extents, const Floats &values) { return Tensor::of(extents, values); }

OpCase scatters(const std::string &reduction, const Numbers &expected) {
  return gives("ScatterElements", {{"axis", 1}, {"reduction", reduction}}, sixNumbers,
               {indices({2, 2}, {0, 0, -1, 1}), reals({2, 2}, {7, 2, 2, 9})}, {2, 3}, expected);
}

/// Few distinct values, so that there are ties.
void topOfRandomRows(Trial &t, Random &random) {
  for (auto [length, k] : {std::pair<int64_t, int64_t>{1, 1}, {37, 5}, {64, 64}, {203, 150}}) {
    bool takesLargest = k % 2 != 0;
    Tensor codes =
        random.integers(Type(Quantization::perTensor(Int8, 0.5F, 3), {length, 2}), -9, 9);
    Array x(codes);
    Array positions({k, 2}, [&](const Extents &at) {
      Ints order(x.extents[0]);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, {}, [&](int64_t i) {
        return std::pair((takesLargest ? -1 : 1) * x({i, at[1]}), i);
      });
      return order[at[0]];
    });
    Array values(
        {k, 2}, [&](const Extents &at) { return x({static_cast<int64_t>(positions(at)), at[1]}); });
    NodeSpec spec{"TopK",
                  {t.given(k == 5 ? codes : as<float>(x))},
                  {{"axis", 0}, {"k", Shape{k}}, {"largest", int64_t{takesLargest}}}};
    if (k == 5)
      spec.quantization = codes.type().quantization();
    ValueId top = t.node(spec);
    t.expect(top, values);
    t.expect(t.result(top, 1), positions);
  }
}

void remainders(Trial &t, Random &random) {
  Numbers a = {0, -0.0, 5, -5, infinity, 3e38, 1e-40, 6, notANumber};
  Numbers b = {2, 2, infinity, 0, 2, 1e-40, 3, -3, 1};
  while (a.size() < 100)
    for (Numbers *list : {&a, &b})
      list->push_back(std::ldexp(random.real(-1, 1) / 3.0, random.integer(-60, 60)));
  Array x({100}, a), y({100}, b);
  auto check = [&](const Tensor &first, const Tensor &second) {
    t.expect(t.op("Mod", {t.given(first), t.given(second)}, {{"fmod", 1}}),
             combined(first, second, [](double p, double q) { return std::fmod(p, q); }),
             {.tellsZerosApart = true});
  };
  check(as<float>(x), as<float>(y));
  check(as<double>(x), as<double>(y));
  ValueIds integers = {t.given(indices({5}, {7, -7, 7, -7, -6})),
                       t.given(indices({5}, {3, 3, -3, -3, 3}))};
  t.expect(t.op("Mod", integers), {{5}, Numbers{1, 2, -2, -1, 0}});
  t.expect(t.op("Mod", integers, {{"fmod", 1}}), {{5}, Numbers{1, -1, 1, -1, 0}});
}

OpCase inFloat64(const std::string &op, double (*function)(double), const Numbers &x) {
  return {op, [=](Trial &t, Random &) {
            Array given({std::ssize(x)}, x);
            t.expect(t.op(op, {t.given(as<double>(given))}), mapped(given, function),
                     {1e-15, 1e-323});
          }};
}

void integerPowers(Trial &t, Random &) {
  t.expectBytes(t.op("Pow", {t.given(indices({7}, {3, -2, -1, -1, 2, 0, 0})),
                             t.given(indices({7}, {39, 5, 1001, -4, -1, 0, 64}))}),
                indices({7}, {4052555153018976267, -32, -1, 1, 0, 1, 0}));
}

/// Each class's share of 5,000 draws, for two seeds.
void drawFrequencies(Trial &t, Random &) {
  Array shares({2, 4, 1}, Numbers{0.1, 0.2, 0, 0.7, 0.25, 0.25, 0.45, 0.05});
  Array logits = mapped(shares, [](double p) { return std::log(p) + 3; }).reshaped({2, 4});
  for (const Tensor &x : {as<float>(logits), as<Half>(logits)}) {
    ValueId draws = t.op("Multinomial", {t.given(x)},
                         {{"sample_size", 5000}, {"seed", static_cast<float>(x.kind())}});
    ValueId hits =
        t.op("Equal", {t.reshape(draws, {2, 1, 5000}), t.constant(indices({4, 1}, {0, 1, 2, 3}))});
    t.expect(t.mean(t.op("Cast", {hits}, {{"to", "float32"}}), {2}), shares, {.absolute = 0.025});
  }
}

OpCase suppresses(Attributes attributes, const Numbers &expected) {
  attributes.insert(
      {{"count_name", concat("boxes", join(expected))}, {"max_output_boxes_per_class", 9}});
  return {"NonMaxSuppression", [=](Trial &t, Random &) {
            // The second overlaps the first by 0.6, and the third has its corners swapped.
            Tensor boxes = reals({1, 3, 4}, {0, 0, 4, 4, 0, 1, 4, 5, 9, 9, 5, 5});
            Tensor scores = reals({1, 2, 3}, {0.9F, 0.8F, 0.1F, 0.2F, 0.3F, 0.4F});
            t.expect(t.op("NonMaxSuppression", {t.given(boxes), t.given(scores)}, attributes),
                     {{std::ssize(expected) / 3, 3}, expected});
          }};
}

/// On [10, 20, 40], at its first corner, between its last two elements and a whole width past its
/// last corner.
OpCase samples(const std::string &mode, const std::string &padding, const Numbers &expected) {
  return gives("GridSample", {{"mode", mode}, {"padding_mode", padding}, {"align_corners", 1}},
               {{1, 1, 3}, Numbers{10, 20, 40}}, {reals({1, 3, 1}, {-1, 0.5F, 3})}, {1, 1, 3},
               expected, 1e-6);
}

OpCases derivedCases() {
  Array zeros({2, 2, 3}, Numbers(12));
  constexpr double third = 1.0 / 3;
  return {
      gives("MedianFilter", {{"width", 3}}, {{1, 6}, Numbers{5, 1, 9, 2, 2, 7}}, {}, {1, 6},
            {1, 5, 2, 2, 2, 2}),
      gives("MedianFilter", {{"width", 5}}, {{5}, Numbers{1, 8, 3, 9, 4}}, {}, {5},
            {3, 8, 4, 8, 4}),
      gives("MaskedSoftmax", {}, zeros, {indices({2}, {2, 0})}, {2, 2, 3},
            {0.5, 0.5, 0, 0.5, 0.5, 0, 0, 0, 0, 0, 0, 0}),
      gives("MaskedSoftmax", {{"is_causal", 1}}, zeros, {indices({2}, {3, 1})}, {2, 2, 3},
            {0.5, 0.5, 0, third, third, third, 1, 0, 0, 1, 0, 0}, 1e-6),
      gives("MaskedSoftmax", {{"is_causal", 1}}, {{2, 2}, Numbers{-9, notANumber, 0, 1}}, {},
            {2, 2}, {1, 0, 0.26894142, 0.73105858}, 1e-6),
      gives("EmbeddingBag", {}, sixNumbers,
            {indices({3}, {1, 0, 1}), indices({4}, {0, 2, 0, 1}), reals({3}, {1, 2, -1})}, {4, 3},
            {0, 0, 0, 10, 8, 11, 0, 0, 0, -4, -6, -5}),
      gives("BatchGather", {{"axis", 1}, {"batch_dims", 1}}, sixNumbers,
            {indices({2, 2}, {1, 0, 2, 1})}, {2, 2}, {1, 3, 5, 6}),
      gives("BatchGather", {{"axis", 2}, {"batch_dims", 1}},
            {{2, 2, 2}, Numbers{1, 2, 3, 4, 5, 6, 7, 8}}, {indices({2, 3}, {1, 0, 0, 0, 1, 1})},
            {2, 2, 3}, {2, 1, 1, 4, 3, 3, 5, 6, 6, 7, 8, 8}),
  };
}

OpCases rankingCases() {
  Array odd({5}, Numbers{0, -0.0, notANumber, infinity, 1});
  return {
      gives("ArgMax", {{"axis", 1}}, sixNumbers, {}, {2, 1}, {0, 1}),
      gives("ArgMax", {{"axis", 1}, {"keepdims", 0}, {"select_last_index", 1}}, sixNumbers, {}, {2},
            {2, 1}),
      gives("ArgMax", {}, odd, {}, {1}, {2}),
      gives("ArgMin", {{"axis", 1}}, sixNumbers, {}, {2, 1}, {1, 0}),
      gives("ArgMin", {}, odd, {}, {1}, {0}),
      gives("TopK", {{"axis", 0}, {"k", Shape{3}}}, odd, {}, {3}, {notANumber, infinity, 1}),
      {"TopK", topOfRandomRows},
      gives("CumSum", {{"axis", 0}}, sixNumbers, {}, {2, 3}, {3, 1, 3, 7, 7, 8}),
      gives("CumSum", {{"axis", 1}, {"exclusive", 1}, {"reverse", 1}}, sixNumbers, {}, {2, 3},
            {4, 3, 0, 11, 5, 0}),
      {"Multinomial", drawFrequencies},
      gives("MaxPoolIndices", {{"kernel_shape", Ints{1, 2}}}, sixNumbers.reshaped({1, 1, 2, 3}), {},
            {1, 1, 2, 2}, {0, 2, 4, 4}),
      gives("MaxPoolIndices", {{"kernel_shape", Ints{1, 2}}, {"storage_order", 1}},
            sixNumbers.reshaped({1, 1, 2, 3}), {}, {1, 1, 2, 2}, {0, 4, 3, 3}),
      suppresses({{"iou_threshold", 0.5F}}, {0, 0, 0, 0, 0, 2, 0, 1, 2, 0, 1, 1}),
      suppresses({{"iou_threshold", 0.7F}, {"score_threshold", 0.3F}}, {0, 0, 0, 0, 0, 1, 0, 1, 2}),
      suppresses({{"max_output_boxes_per_class", 1}}, {0, 0, 0, 0, 1, 2}),
      suppresses({{"score_threshold", 1.0F}}, {}),
  };
}

OpCases positionCases() {
  Array ramp({4}, Numbers{10, 20, 30, 40});
  return {
      {"Range",
       [](Trial &t, Random &) {
         t.expect(t.op("Range", {}, {{"count", Shape{3}}}), {{3}, Numbers{0, 1, 2}});
       }},
      {"NonZero",
       [](Trial &t, Random &) {
         t.expect(t.op("NonZero", {t.given(reals({2, 3}, {0, 2, -0.0F, NAN, 0, 1}))},
                       {{"count_name", "found"}}),
                  {{2, 3}, Numbers{0, 1, 1, 1, 0, 2}});
       }},
      gives("GatherElements", {{"axis", 1}}, sixNumbers, {indices({2, 2}, {1, -1, 0, 2})}, {2, 2},
            {1, 3, 4, 5}),
      gives("GatherND", {}, sixNumbers, {indices({2, 1}, {-1, 0})}, {2, 3}, {4, 6, 5, 3, 1, 3}),
      gives("GatherND", {{"batch_dims", 1}}, sixNumbers, {indices({2, 1}, {1, 2})}, {2}, {1, 5}),
      scatters("none", {2, 1, 3, 4, 9, 2}),
      scatters("add", {12, 1, 3, 4, 15, 7}),
      scatters("mul", {42, 1, 3, 4, 54, 10}),
      scatters("max", {7, 1, 3, 4, 9, 5}),
      scatters("min", {2, 1, 3, 4, 6, 2}),
      gives("ScatterND", {}, sixNumbers, {indices({1, 2}, {1, -3}), reals({1}, {9})}, {2, 3},
            {3, 1, 3, 9, 6, 5}),
      gives("ScatterND", {{"reduction", "add"}}, sixNumbers,
            {indices({2, 1}, {0, 0}), reals({2, 3}, {1, 2, 3, 4, 5, 6})}, {2, 3},
            {8, 8, 12, 4, 6, 5}),
      samples("linear", "zeros", {10, 30, 0}),
      samples("nearest", "border", {10, 40, 40}),
      samples("cubic", "reflection", {10, 32.8125, 10}),
      // At half steps the cubic weights are -3, 19, 19 and -3 in 32.
      gives("ResizeFiltered", {{"sizes", Shape{2}}}, ramp, {}, {2}, {14.0625, 35.9375}, 1e-6),
      gives("ResizeFiltered", {{"sizes", Shape{2}}, {"mode", "linear"}, {"antialias", 1}}, ramp, {},
            {2}, {16.25, 33.75}, 1e-6),
      gives("IsNaN", {}, {{3}, Numbers{1, notANumber, infinity}}, {}, {3}, {0, 1, 0}),
      {"Mod", remainders},
      {"Pow", integerPowers},
      inFloat64("Exp", std::exp, {-800, -740, -3.3, 0, 1e-9, 0.34, 1, 77.7, 709.7, 710}),
      inFloat64("Log", std::log, {-1, 0, 1e-320, 1e-9, 0.71, 1, 1.41, 3, 1e300, infinity}),
  };
}

} // namespace

OpCases indexingCases() {
  OpCases cases;
  for (auto family : {derivedCases, rankingCases, positionCases})
    std::ranges::copy(family(), std::back_inserter(cases));
  return cases;
}

} // namespace qc::test
