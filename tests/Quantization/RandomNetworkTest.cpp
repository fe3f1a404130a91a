// Quantizes random convolutional networks under every schema.
#include "Network.h"

#include "qc/Onnx/Onnx.h"

namespace qc::test {
namespace {

ValueId activation(Network &b, ValueId x) {
  if (b.random.chance(0.2F))
    return b.clip(x, 0, 1);
  return b.op(b.random.pick({"Relu", "Relu", "Identity", "HardSwish", "LeakyRelu", "Swish"}), {x});
}

ValueId block(Network &b, ValueId x) {
  int64_t channels = b.type(x).dim(1).value();
  int64_t width = b.random.integer(3, 20);
  int64_t kernel = b.random.pick({1, 3});
  switch (b.random.integer(0, 5)) {
  case 0:
    return activation(b, b.add(x, b.layer(b.relu(b.layer(x, width, kernel)), channels)));
  case 1:
    return b.layer(activation(b, b.layer(x, channels, 3, channels)), width);
  case 2:
    return b.concat({x, activation(b, b.layer(x, width, kernel))}, 1);
  case 3:
    return b.op(b.random.pick({"MaxPool", "AveragePool"}), {b.layer(x, width)},
                {{"kernel_shape", Ints{2, 2}}});
  case 4:
    return b.mul(x, b.sigmoid(b.layer(b.mean(x, {2, 3}), channels)));
  default:
    return b.transpose(activation(b, b.layer(x, width, kernel)), {0, 1, 3, 2});
  }
}

class RandomNetwork : public testing::TestWithParam<int> {};

TEST_P(RandomNetwork, StaysFaithfulSafeAndTheSameOnEveryBackend) {
  Network b(GetParam(), {1, 3, 9, 10});
  ValueId y = b.x;
  for (int i = 0; i < 4; ++i)
    y = block(b, y);
  int64_t size = b.type(y).elementCount();
  b.end(b.fullyConnected(b.reshape(y, {1, size}), b.floats({64, size})));

  QuantizeOptions options{static_cast<Schema>(GetParam() % 4),
                          b.random.pick({Granularity::Channel, Granularity::Tensor}),
                          b.random.pick({Calibration::Auto, Calibration::MinMax,
                                         Calibration::Percentile, Calibration::Mse})};
  auto [graph, summary] = b.quantized(options);
  SCOPED_TRACE(toText(graph));
  EXPECT_EQ(summary.int8Share(), 1);
  checkIntegerKernels(graph);
  for (const Value &value : graph.values())
    if (value.type.kind() == ElemKind::Int8)
      EXPECT_TRUE(checkParameters(value.type.quantization(), options.schema)) << value.name;

  Tensor result = run(graph, {b.sample})[0];
  EXPECT_GT(sqnr(result, run(b.graph, {b.sample})[0]),
            options.schema == Schema::PowerOfTwo ? 20 : 25);
  for (const std::string &backend : backendNames())
    EXPECT_EQ(run(graph, {b.sample}, {backend})[0], result) << backend;
  EXPECT_EQ(toText(must(prepare(graph))), toText(graph));
  std::string file = must(serializeOnnx(graph));
  EXPECT_EQ(run(must(parseOnnx(file)), {b.sample})[0], result);
  EXPECT_TRUE(must(serializeOnnx(b.quantized(options).graph)) == file);
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomNetwork, testing::Range(0, 16));

} // namespace
} // namespace qc::test
