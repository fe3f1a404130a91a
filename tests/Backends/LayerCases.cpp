// Products, pools, reductions and normalizations in float32.
#include "OpCases.h"

#include <cmath>
#include <numeric>

namespace qc::test {
namespace {

constexpr Tolerance summed = {1e-5, 1e-5};

Attributes with(const Window &window, Attributes others) {
  others.insert(
      {{"strides", window.strides}, {"pads", window.pads}, {"dilations", window.dilations}});
  return others;
}

void convolutions(Trial &t, Random &random) {
  struct Shapes {
    Extents input, weights;
    Window window;
  };
  for (const auto &[input, weights, window] : std::vector<Shapes>{
           {{2, 5, 23}, {7, 5, 4}, {{3}, {2, 1}, {2}}},
           {{1, 3, 17, 15}, {19, 3, 3, 3}, {{2, 2}, {1, 1, 1, 1}, {1, 1}}},
           {{2, 6, 9, 8}, {9, 2, 2, 3}, {{1, 2}, {0, 3, 2, 0}, {3, 1}}},
           {{1, 19, 9, 11}, {19, 1, 3, 3}, {{1, 1}, {1, 1, 1, 1}, {1, 1}}},
           {{1, 2, 5, 6, 7}, {3, 2, 2, 3, 2}, {{1, 2, 1}, {1, 0, 1, 0, 1, 1}, {1, 1, 2}}}}) {
    Tensor x = random.floats(input), w = random.floats(weights), bias = random.floats({weights[0]});
    int64_t groups = input[1] / weights[1];
    t.expect(t.conv(t.given(x), t.constant(w), t.constant(bias), window, groups),
             withBias(convolved(x, w, window, groups), bias, 1), summed);
  }
  // Here the weights are an input.
  Tensor x = random.floats({1, 2, 8, 7}), w = random.floats({3, 2, 3, 2});
  for (const auto &[mode, pads] :
       {std::pair("SAME_UPPER", Ints{0, 0, 1, 1}), std::pair("SAME_LOWER", Ints{1, 1, 0, 0})})
    t.expect(t.op("Conv", {t.given(x), t.given(w)}, {{"auto_pad", mode}, {"strides", Ints{2, 1}}}),
             convolved(x, w, {{2, 1}, pads, {1, 1}}), summed);
}

void transposedConvolutions(Trial &t, Random &random) {
  Tensor x = random.floats({2, 4, 5, 6}), w = random.floats({4, 3, 3, 2});
  Tensor bias = random.floats({6});
  // The second has outputs that no tap reaches.
  for (const Window &window :
       {Window{{2, 1}, {1, 0, 1, 1}, {1, 2}}, Window{{2, 3}, {0, 2, 1, 0}, {2, 1}}})
    t.expect(t.op("ConvTranspose", {t.given(x), t.constant(w), t.constant(bias)},
                  with(window, {{"output_padding", Ints{1, 0}}, {"group", 2}})),
             withBias(convolvedTransposed(x, w, window, {1, 0}, 2), bias, 1), summed);
}

Array lessOffsets(const Tensor &codes, const Ints &offsets, size_t axis) {
  Array bare = codes;
  return {bare.extents,
          [&](const Extents &at) { return bare(at) - offsets[offsets.size() > 1 ? at[axis] : 0]; }};
}

void integerConvolution(Trial &t, Random &random) {
  Tensor x = random.integers(Type(ElemKind::Int8, {1, 5, 6, 7}));
  Tensor w = random.integers(Type(ElemKind::UInt8, {3, 5, 3, 2}));
  Window window{{1, 2}, {1, 1, 0, 1}, {1, 1}};
  Ints offsets = {0, 255, 17};
  t.expect(t.op("ConvInteger", {t.given(x), t.constant(w)},
                with(window, {{"input_offset", -9}, {"weight_offsets", offsets}})),
           convolved(lessOffsets(x, {-9}, 0), lessOffsets(w, offsets, 0), window));
}

void integerProduct(Trial &t, Random &random) {
  for (ElemKind kind : {ElemKind::Int8, ElemKind::UInt8, ElemKind::Int16}) {
    int64_t highest = std::min<int64_t>(highestOf(kind), 5000);
    Tensor a = random.integers(Type(kind, {7, 33}), 0, highest),
           b = random.integers(Type(kind, {19, 33}), 0, highest);
    ValueId columns = t.transpose(t.given(b), {1, 0});
    t.expect(t.op("MatMulInteger", {t.given(a), columns},
                  {{"input_offset", 3}, {"weight_offsets", Ints{100}}}),
             linear(lessOffsets(a, {3}, 0), lessOffsets(b, {100}, 0)));
  }
}

void fullyConnected(Trial &t, Random &random) {
  for (const Extents &input : {Extents{33}, Extents{2, 7, 5}, Extents{3, 0}}) {
    Tensor x = random.floats(input), w = random.floats({21, input.back()});
    Tensor bias = random.floats({21});
    t.expect(t.fullyConnected(t.given(x), t.constant(w), t.constant(bias)),
             withBias(linear(x, w), bias, input.size() - 1), summed);
  }
}

void matrixProducts(Trial &t, Random &random) {
  struct Shapes {
    Extents a, b, result;
    Extents aSpread, bSpread; // As [..., M, K, 1] and [..., 1, K, N].
  };
  for (const Shapes &s : std::vector<Shapes>{
           {{9}, {9}, {}, {9, 1}, {9, 1}},
           {{9}, {2, 9, 5}, {2, 5}, {9, 1}, {2, 9, 5}},
           {{2, 4, 9}, {9}, {2, 4}, {2, 4, 9, 1}, {9, 1}},
           {{2, 1, 4, 9}, {3, 9, 17}, {2, 3, 4, 17}, {2, 1, 4, 9, 1}, {3, 1, 9, 17}}}) {
    Tensor a = random.floats(s.a), b = random.floats(s.b);
    Array products =
        combined(Array(a).reshaped(s.aSpread), Array(b).reshaped(s.bSpread), std::multiplies());
    Array expected =
        reduced(products, {std::ssize(products.extents) - 2}, sumOf).reshaped(s.result);
    t.expect(t.matMul(t.given(a), t.constant(b)), expected, summed);
    t.expect(t.matMul(t.given(a), t.given(b)), expected, summed);
  }
}

OpCase pool(const std::string &op, const Fold &fold) {
  return {op, [=](Trial &t, Random &random) {
            Tensor x = random.floats({2, 9, 10, 7}, -2, 1);
            Ints kernel = {3, 2};
            auto add = [&](const Attributes &attributes, const Window &window, Extents result) {
              t.expect(t.op(op, {t.given(x)}, attributes),
                       pooled(x, std::move(result), kernel, window, fold), summed);
            };
            Window dilated = {{2, 1}, {1, 0, 2, 1}, {1, 2}};
            add(with(dilated, {{"kernel_shape", kernel}}), dilated, {2, 9, 6, 6});
            Window strided = {{2, 2}, {0, 0, 0, 0}, {1, 1}};
            add(with(strided, {{"kernel_shape", kernel}, {"ceil_mode", 1}}), strided, {2, 9, 5, 4});
            add({{"kernel_shape", kernel}, {"auto_pad", "SAME_LOWER"}},
                {{1, 1}, {1, 1, 1, 0}, {1, 1}}, {2, 9, 10, 7});
          }};
}

void averageOverPadding(Trial &t, Random &random) {
  Tensor x = random.floats({1, 3, 6});
  Window window = {{1}, {2, 1}, {1}};
  t.expect(t.op("AveragePool", {t.given(x)},
                with(window, {{"kernel_shape", Ints{3}}, {"count_include_pad", 1}})),
           pooled(x, {1, 3, 7}, {3}, window, [](const Numbers &n) { return sumOf(n) / 3; }),
           summed);
}

OpCase reduction(const std::string &op, const Fold &fold, std::optional<double> ofNothing = {}) {
  return {op, [=](Trial &t, Random &random) {
            Tensor x = random.floats({3, 5, 37}, 0.8F, 1.2F);
            for (const Ints &axes : {Ints{}, Ints{1}, Ints{2}, Ints{0, 1, 2}})
              t.expect(t.op(op, {t.given(x)}, {{"axes", axes}}), reduced(x, axes, fold), summed);
            t.expect(t.op(op, {t.given(x)}, {{"axes", Ints{0, 2}}, {"keepdims", 0}}),
                     reduced(x, {0, 2}, fold).reshaped({5}), summed);
            Tensor whole = random.integers(Type(ElemKind::Int32, {5, 19}), -3, 3);
            t.expect(t.op(op, {t.given(whole)}, {{"axes", Ints{0}}}),
                     mapped(reduced(whole, {0}, fold), [](double v) { return std::trunc(v); }));
            if (ofNothing)
              t.expect(t.op(op, {t.given(Tensor())}, {{"axes", Ints{0}}}),
                       {{1}, Numbers{*ofNothing}});
          }};
}

/// Inputs near 1000 overflow a softmax that does not subtract the largest.
OpCase softmax(const std::string &op, double (*fromLogarithm)(double)) {
  return {op, [=](Trial &t, Random &random) {
            Tensor x = random.floats({3, 5, 37}, 990, 1000);
            x.mutableValues<float>()[7] = -INFINITY;
            for (int64_t axis : {0, 1, 2}) {
              Array logSums = reduced(x, {axis}, [](const Numbers &row) {
                double sum = 0;
                for (double value : row)
                  sum += std::exp(value - 1000);
                return std::log(sum) + 1000;
              });
              t.expect(t.op(op, {t.given(x)}, {{"axis", axis}}),
                       mapped(combined(x, logSums, std::minus()), fromLogarithm), {2e-6, 2e-7});
            }
          }};
}

void batchNormalization(Trial &t, Random &random) {
  Tensor x = random.floats({2, 11, 3, 5});
  ValueIds operands = {t.given(x)};
  std::vector<Numbers> p; // Scale, bias, mean and variance.
  for (int i = 0; i < 4; ++i) {
    Tensor parameter = random.floats({11}, 0.1F, 2);
    operands.push_back(t.constant(parameter));
    p.push_back(parameter.toVector<double>());
  }
  Array real = x;
  t.expect(t.op("BatchNormalization", operands, {{"epsilon", 0.125F}}),
           {real.extents,
            [&](const Extents &i) {
              int64_t c = i[1];
              return (real(i) - p[2][c]) / std::sqrt(p[3][c] + 0.125) * p[0][c] + p[1][c];
            }},
           summed);
}

void localResponseNormalization(Trial &t, Random &random) {
  Tensor x = random.floats({2, 7, 9}, -5, 5);
  Array real = x;
  for (int64_t size : {3, 4})
    t.expect(t.op("LRN", {t.given(x)}, {{"size", size}, {"alpha", 0.5F}, {"bias", 2.0F}}),
             {real.extents,
              [&](const Extents &i) {
                double energy = 0;
                for (int64_t c = i[1] - (size - 1) / 2; c <= i[1] + size / 2; ++c)
                  if (Extents at = {i[0], c, i[2]}; real.contains(at))
                    energy += real(at) * real(at);
                return real(i) / std::pow(2 + 0.5 / size * energy, 0.75);
              }},
             summed);
}

double productOf(const Numbers &n) {
  return std::accumulate(n.begin(), n.end(), 1.0, std::multiplies());
}

} // namespace

OpCases layerCases() {
  return {
      {"Conv", convolutions},
      {"ConvInteger", integerConvolution},
      {"MatMulInteger", integerProduct},
      {"ConvTranspose", transposedConvolutions},
      {"FullyConnected", fullyConnected},
      {"MatMul", matrixProducts},
      pool("MaxPool", largestOf),
      pool("AveragePool", meanOf),
      {"AveragePool", averageOverPadding},
      reduction("ReduceSum", sumOf, 0),
      reduction("ReduceMean", meanOf),
      reduction("ReduceProd", productOf, 1),
      reduction("ReduceMax", largestOf, -INFINITY),
      reduction(
          "ReduceMin", [](const Numbers &n) { return std::ranges::min(n); }, INFINITY),
      softmax("Softmax", std::exp),
      softmax("LogSoftmax", [](double x) { return x; }),
      {"BatchNormalization", batchNormalization},
      {"LRN", localResponseNormalization},
  };
}

} // namespace qc::test
