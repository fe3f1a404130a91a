// Quantized ops give the code nearest to the float op on their dequantized operands.
#include "Trial.h"

#include <cmath>

namespace qc::test {
namespace {

using enum ElemKind;

enum class Parameters { Fixed, Computed, Random };

std::ostream &operator<<(std::ostream &out, Parameters parameters) {
  return out << std::array{"Fixed", "Computed", "Random"}[static_cast<int>(parameters)];
}

class QuantizedOp : public testing::TestWithParam<std::tuple<ElemKind, Parameters>> {
protected:
  /// Computed parameters span lowest..highest. The others miss it, so some results saturate.
  Quantization gridOver(double lowest, double highest, ElemKind storage) {
    lowest = std::min(lowest, 0.0);
    auto scale = static_cast<float>((std::max(highest, 0.0) - lowest) / 255);
    int64_t zero = std::llround(-lowest / scale);
    if (parameters == Parameters::Fixed) {
      scale = std::exp2(std::round(std::log2(scale)));
      zero = 100;
    } else if (parameters == Parameters::Random) {
      scale *= random.real(0.5F, 2);
      zero = random.integer(0, 255);
    }
    return Quantization::perTensor(storage, scale, lowestOf(storage) + zero);
  }

  Quantization gridAlong(int axis, int64_t length, ElemKind storage) {
    Quantization grid = Quantization::perAxis(storage, axis, {}, {});
    for (int64_t i = 0; i < length; ++i) {
      Quantization one = gridOver(-random.real(0.2F, 1), random.real(0.2F, 1), storage);
      grid.scales.push_back(one.scales[0]);
      grid.offsets.push_back(one.offsets[0]);
    }
    return grid;
  }

  Tensor codes(const Extents &extents, ElemKind storage, double reach = 1) {
    return random.integers(Type(gridOver(-reach, 2 * reach, storage), shapeOf(extents)));
  }

  void expectQuantized(NodeSpec spec, Array expected) {
    double lowest = 0, highest = 0.01;
    for (double value : expected.values)
      if (std::isfinite(value)) {
        lowest = std::min(lowest, value);
        highest = std::max(highest, value);
      }
    spec.quantization = gridOver(lowest, highest, kind);
    t.expect(t.node(std::move(spec)), std::move(expected));
  }

  /// The next of `choices`, starting from a different one for each parameter of the test.
  template <typename T>
  T rotate(std::initializer_list<T> choices, int turn) const {
    int start = static_cast<int>(parameters) + 3 * (kind == Int8);
    return choices.begin()[(start + turn) % choices.size()];
  }

  /// Float32 and int32 are what quantizers write; an 8-bit bias has a grid of its own.
  Tensor bias(const Tensor &x, const Tensor &weights, int64_t count, int turn) {
    ElemKind storage = rotate({Float32, kind, Int32}, turn);
    if (storage != Int32)
      return storage == Float32 ? random.floats({count}) : codes({count}, storage);
    float scale = x.type().quantization().scales[0] * weights.type().quantization().scales[0];
    return random.integers(Type(Quantization::perTensor(Int32, scale, 0), {count}), -9999, 9999);
  }

  const ElemKind kind = std::get<0>(GetParam());
  const Parameters parameters = std::get<1>(GetParam());
  Random random{static_cast<uint64_t>(rotate({1, 2, 3, 4, 5, 6}, 0))};
  Trial t;
};

TEST_P(QuantizedOp, QuantizeAndDequantize) {
  auto convert = [&](const Extents &extents, const Quantization &grid) {
    Tensor real = random.floats(extents, -1.2F, 1.2F);
    t.expect(t.quantize(t.given(real), grid), real);
    Tensor stored = random.integers(Type(grid, shapeOf(extents)));
    t.expect(t.dequantize(t.given(stored)), stored);
  };
  for (const Extents &extents : {Extents{1, 1, 1, 1}, Extents{11, 17, 25, 29}}) {
    convert(extents, gridOver(-1, 1, kind));
    convert(extents, Quantization::perTensor(Int32, random.real(1e-9F, 1e-6F), -77));
  }
  convert({5, 19}, gridAlong(0, 5, kind));
  convert({2, 19, 5, 7}, gridAlong(1, 19, kind));
  convert({2, 5, 7, 19}, gridAlong(3, 19, kind));
  t.check();
}

TEST_P(QuantizedOp, ArithmeticBroadcasts) {
  using Operator = std::pair<const char *, std::function<double(double, double)>>;
  Extents whole = {7, 15, 6, 17};
  std::vector<std::pair<Extents, Extents>> pairs = {{{2, 13, 1, 27}, {2, 13, 32, 1}},
                                                    {whole, whole}};
  for (const Extents &part :
       std::vector<Extents>{{7, 15, 6, 1}, {7, 15, 1, 17}, {1, 15, 6, 17}, {1, 1, 6, 17}})
    pairs.insert(pairs.end(), {{whole, part}, {part, whole}});
  int turn = 0;
  for (const auto &[left, right] : pairs) {
    auto [op, formula] = rotate<Operator>({{"Add", std::plus()},
                                           {"Sub", std::minus()},
                                           {"Mul", std::multiplies()},
                                           {"Div", std::divides()}},
                                          turn++);
    Tensor a = codes(left, kind), b = codes(right, kind, 2.7);
    expectQuantized({op, {t.given(a), t.given(b)}}, combined(a, b, formula));
  }
  t.check();
}

TEST_P(QuantizedOp, Convolution) {
  struct Shapes {
    Extents input, weights;
    Window window;
  };
  int turn = 0;
  for (const auto &[input, weights, window] :
       std::vector<Shapes>{{{1, 3, 8, 8}, {1, 3, 3, 3}, {{2, 2}, {1, 1, 1, 1}, {1, 1}}},
                           {{1, 7, 137, 199}, {7, 1, 17, 7}, {{2, 3}, {0, 4, 0, 4}, {3, 1}}},
                           {{1, 17, 127, 397}, {29, 17, 1, 1}, {{1, 1}, {0, 0, 0, 0}, {1, 1}}}}) {
    Tensor x = codes(input, kind), w = codes(weights, rotate({UInt8, Int8}, turn), 0.1);
    Tensor added = bias(x, w, weights[0], turn++);
    int64_t groups = input[1] / weights[1];
    expectQuantized({"Conv",
                     {t.given(x), t.constant(w), t.constant(added)},
                     {{"strides", window.strides},
                      {"pads", window.pads},
                      {"dilations", window.dilations},
                      {"group", groups}}},
                    withBias(convolved(x, w, window, groups), added, 1));
  }
  t.check();
}

TEST_P(QuantizedOp, TransposedConvolution) {
  Window window = {{1, 2}, {1, 0, 1, 0}, {1, 1}};
  Tensor x = codes({1, 55, 7, 19}, kind), w = codes({55, 47, 2, 3}, rotate({UInt8, Int8}, 0), 0.1);
  Tensor added = bias(x, w, 47, 0);
  expectQuantized(
      {"ConvTranspose",
       {t.given(x), t.constant(w), t.constant(added)},
       {{"strides", window.strides}, {"pads", window.pads}, {"output_padding", Ints{0, 1}}}},
      withBias(convolvedTransposed(x, w, window, {0, 1}), added, 1));
  t.check();
}

TEST_P(QuantizedOp, Linear) {
  int turn = 0;
  for (const auto &[input, outputs] : std::vector<std::pair<Extents, int64_t>>{
           {{1, 100}, 1}, {{1287, 17}, 23}, {{23, 17, 41}, 15}, {{9, 13, 11, 17}, 23}}) {
    Tensor x = codes(input, kind);
    Tensor w = turn % 2 == 0
                   ? codes({outputs, input.back()}, rotate({UInt8, Int8}, turn / 2))
                   : random.integers(Type(gridAlong(0, outputs, kind), {outputs, input.back()}));
    Tensor added = bias(x, w, outputs, turn++);
    expectQuantized({"FullyConnected", {t.given(x), t.constant(w), t.constant(added)}},
                    withBias(linear(x, w), added, input.size() - 1));
  }
  t.check();
}

TEST_P(QuantizedOp, MaxPoolAndResize) {
  Tensor x = codes({5, 13, 55, 68}, kind);
  Window window = {{2, 1}, {1, 1, 1, 1}, {1, 1}};
  ValueId given = t.given(x);
  t.expect(t.quantized(x.type().quantization()).maxPool(given, {3, 4}, window),
           pooled(x, {5, 13, 28, 67}, {3, 4}, window, largestOf));

  Tensor image = codes({2, 3, 8, 12}, kind);
  Array real = image;
  for (const Extents &to : {Extents{2, 3, 16, 48}, Extents{2, 3, 4, 3}})
    expectQuantized({"ResizeNearest",
                     {t.given(image)},
                     {{"sizes", shapeOf(to)},
                      {"coordinate_transformation_mode", "asymmetric"},
                      {"nearest_mode", "floor"}}},
                    {to, [&](const Extents &i) {
                       return real({i[0], i[1], i[2] * 8 / to[2], i[3] * 12 / to[3]});
                     }});
  t.check();
}

TEST_P(QuantizedOp, ReluAndGelu) {
  Tensor x = codes({3, 7, 61}, kind, 3);
  for (const auto &[op, attributes, formula] :
       std::vector<std::tuple<std::string, Attributes, double (*)(double)>>{
           {"Relu", {}, [](double v) { return std::max(v, 0.0); }},
           {"Gelu", {{"approximate", "tanh"}}, geluByTanh}}) {
    expectQuantized({op, {t.given(x)}, attributes}, mapped(x, formula));
    // With its operand's type, between two other nodes, a backend may compute it in place.
    ValueId value = t.given(x);
    for (const std::string &step : {std::string("Identity"), op, std::string("Identity")})
      value = t.quantized(x.type().quantization())
                  .op(step, {value}, step == op ? attributes : Attributes());
    t.expect(value, mapped(x, formula));
  }
  t.check();
}

std::string nameOfTest(const testing::TestParamInfo<QuantizedOp::ParamType> &info) {
  return concat(std::get<0>(info.param), std::get<1>(info.param));
}

INSTANTIATE_TEST_SUITE_P(Each, QuantizedOp,
                         testing::Combine(testing::Values(UInt8, Int8),
                                          testing::Values(Parameters::Fixed, Parameters::Computed,
                                                          Parameters::Random)),
                         nameOfTest);

} // namespace
} // namespace qc::test
