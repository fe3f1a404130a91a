// Quantizes random graphs under random options.
#include "../Backends/RandomGraph.h"

#include "qc/Graph/Printer.h"
#include "qc/Onnx/Onnx.h"
#include "qc/Quantization/IoTypes.h"
#include "qc/Quantization/Profiler.h"
#include "qc/Tensor/Codes.h"
#include "qc/Transforms/Transforms.h"

namespace qc::test {
namespace {

void pickWidths(Random &random, QuantizeOptions &options) {
  options.activationBits = random.pick({8, 8, 16});
  options.weightBits = random.pick({4, 8, 8, 16});
  options.biasBits = random.pick({32, 32, options.activationBits});
  if (options.weightBits == 4)
    options.blockSize = random.pick({0, 8, 64});
  options.isDynamic = random.chance(0.15F);
}

void pickIoTypes(Random &random, const Graph &graph, QuantizeOptions &options) {
  auto mayChange = [&](const std::string &name, ValueId value) {
    if (!graph.constant(value) && random.chance(0.3F))
      options.ioTypes[name] = options.exportFor == ExportTarget::TensorRt || random.chance()
                                  ? IoType::Int8
                                  : IoType::UInt8;
  };
  for (ValueId input : graph.inputs())
    mayChange(graph.value(input).name, input);
  for (const Output &output : graph.outputs())
    mayChange(output.name, output.value);
}

QuantizeOptions pickOptions(Random &random, const Graph &graph) {
  QuantizeOptions options;
  options.exportFor = static_cast<ExportTarget>(random.pick({0, 0, 0, 0, 1, 2, 3}));
  options.schema = static_cast<Schema>(random.integer(0, 3));
  if (options.exportFor == ExportTarget::TensorRt && options.schema == Schema::SymmetricUnsigned)
    options.schema = Schema::Asymmetric;
  options.granularity = static_cast<Granularity>(random.integer(0, 2));
  options.calibration = random.pick({Calibration::Auto, Calibration::MinMax, Calibration::Kl,
                                     Calibration::Percentile, Calibration::Mse});
  if (random.chance(0.2F))
    options.minSqnr = random.real(0, 60);
  options.requireAll = random.chance(0.4F);
  options.backend = random.pick({"cpu", "cpu", "interpreter"});
  options.cpu = random.pick({"haswell", "x86-64", "icelake-server"});
  if (options.exportFor == ExportTarget::Qc)
    pickWidths(random, options);
  if (!graph.nodes().empty() && random.chance(0.3F))
    options.keepFloat = {"op:" +
                         graph.nodes()[random.integer(0, std::ssize(graph.nodes()) - 1)].op->name};
  if (!options.isDynamic)
    pickIoTypes(random, graph, options);
  return options;
}

/// The errors of all outputs together, since one of them may be a few values near zero.
double fidelityOf(const std::vector<Tensor> &results, const std::vector<Tensor> &expected) {
  std::array<Floats, 2> joined;
  for (size_t side = 0; side < 2; ++side)
    for (const Tensor &tensor : side == 0 ? results : expected)
      std::ranges::copy(
          (tensor.type().isQuantized() ? dequantizeTensor(tensor) : tensor).values<float>(),
          std::back_inserter(joined[side]));
  Extents all = {std::ssize(joined[0])};
  return joined[0] == joined[1] ? HUGE_VAL
                                : sqnr(Tensor::of(all, joined[0]), Tensor::of(all, joined[1]));
}

void checkSeed(uint64_t seed) {
  auto [built, inputs] = makeRandomGraph(seed, false);
  Graph graph = must(prepare(built));
  Random random(seed);
  QuantizeOptions options = pickOptions(random, graph);
  SCOPED_TRACE(concat("seed ", seed, "\n", toText(graph)));
  auto samples = samplesFromMemory({inputs});
  Profile ranges = must(profile(graph, *samples, {{"interpreter"}}));
  Result<QuantizedModel> model = random.chance(0.3F)
                                     ? quantize(graph, *samples, options, {{"interpreter"}})
                                     : quantize(graph, ranges, options);
  std::vector<Tensor> expected = run(graph, inputs);
  // A pool whose window holds only padding gives what no code stands for.
  bool hasNumbers = std::ranges::all_of(expected, isFinite);
  bool mayMissFloor = options.minSqnr || options.requireAll || !hasNumbers;
  if ((options.isDynamic && options.requireAll && failsWith(model, "profile")) ||
      (mayMissFloor && failsWith(model, "the floor (--min-sqnr) is")))
    return;
  Graph quantized = must(std::move(model)).graph;
  SCOPED_TRACE(toText(quantized));
  EXPECT_TRUE(quantized.verify());

  std::vector<Tensor> adapted = must(adaptInputs(graph, quantized, inputs));
  std::vector<Tensor> results = run(quantized, adapted);
  std::string file = must(serializeOnnx(quantized));
  Graph loaded = must(parseOnnx(file));
  EXPECT_TRUE(run(loaded, adapted) == results) << toText(loaded);
  RunOptions other{"cpu", {.threads = random.pick({1, 3}), .isReproducible = true}};
  EXPECT_TRUE(run(loaded, adapted, other) == results);
  if (hasNumbers && options.calibration != Calibration::Kl)
    EXPECT_GT(fidelityOf(results, expected), 10);
}

class RandomOptions : public testing::TestWithParam<int> {};

/// --gtest_repeat with --gtest_shuffle tries other graphs.
TEST_P(RandomOptions, GiveAModelThatSurvivesSavingAndIsTheSameOnEveryBackend) {
  constexpr uint64_t count = 25;
  uint64_t round = GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 0;
  for (uint64_t i = 0; i < count; ++i) {
    uint64_t seed = round * 1000 + GetParam() * count + i;
    EXPECT_NO_THROW(checkSeed(seed)) << "seed " << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomOptions, testing::Range(0, 6));

} // namespace
} // namespace qc::test
