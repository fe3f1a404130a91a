#include "Trial.h"

#include <cmath>
#include <iomanip>

namespace qc::test {
namespace {

bool canRun(const std::string &processor) {
  Builder b;
  b.output("y", b.constant(Tensor()));
  Result<Runner> runner = Runner::create(must(b.finish()), {.compile = {.cpu = processor}});
  return !failsWith(runner, "cannot run code");
}

testing::AssertionResult mismatch(size_t element, double actual, double expected) {
  return testing::AssertionFailure()
         << concat(std::setprecision(10), "element ", element, " is ", actual, ", not ", expected);
}

testing::AssertionResult isNearestCode(const Tensor &actual, const Numbers &expected) {
  constexpr double halfAStep = 0.51;
  const Quantization &grid = actual.type().quantization();
  Numbers codes = actual.toVector<double>();
  int64_t run = grid.axis ? denseStrides(actual.extents())[*grid.axis] : 1;
  int64_t length = grid.axis ? actual.extents()[*grid.axis] : 1;
  for (size_t i = 0; i < codes.size(); ++i) {
    size_t pair = i / run % length / grid.blockSize;
    double steps = std::isnan(expected[i]) ? 0 : expected[i] / grid.scales[pair];
    double wanted = std::clamp<double>(steps + grid.offsets[pair], lowestOf(grid.storage),
                                       highestOf(grid.storage));
    if (std::abs(codes[i] - wanted) > halfAStep)
      return mismatch(i, codes[i], wanted);
  }
  return testing::AssertionSuccess();
}

bool isWithin(double actual, double expected, const Tolerance &tolerance) {
  if (std::isnan(expected))
    return std::isnan(actual);
  if (actual == expected)
    return !tolerance.tellsZerosApart || std::signbit(actual) == std::signbit(expected);
  return std::isfinite(expected) &&
         std::abs(actual - expected) <=
             tolerance.relative * std::abs(expected) + tolerance.absolute;
}

testing::AssertionResult matches(const Tensor &actual, const Array &expected,
                                 const Tolerance &tolerance) {
  if (actual.extents() != expected.extents)
    return testing::AssertionFailure() << "the shape is not [" << join(expected.extents) << "]";
  if (actual.type().isQuantized())
    return isNearestCode(actual, expected.values);
  Numbers values = actual.toVector<double>();
  for (size_t i = 0; i < values.size(); ++i) {
    double wanted = expected.values[i];
    if (actual.kind() == ElemKind::Float32)
      wanted = static_cast<float>(wanted);
    if (!isWithin(values[i], wanted, tolerance))
      return mismatch(i, values[i], wanted);
  }
  return testing::AssertionSuccess();
}

} // namespace

const std::vector<std::string> &processors() {
  static const auto names = [] {
    std::vector<std::string> all = {"x86-64", "nehalem", "haswell", "native"};
    std::erase_if(all, std::not_fn(canRun));
    return all;
  }();
  return names;
}

const Setups &everySetup() {
  static const Setups setups = [] {
    Setups all = {{"interpreter"}};
    for (const std::string &backend : backendNames())
      if (backend != "interpreter")
        all.push_back({backend, {.threads = 1}});
    // The device's own shaders are a processor's where there is no GPU.
    all.push_back({"vulkan", {.device = ":dots"}});
    for (const std::string &processor : processors())
      if (processor != "native")
        all.push_back({"cpu", {2 + static_cast<int>(all.size() % 2), processor}});
    return all;
  }();
  return setups;
}

std::string describe(const RunOptions &setup) {
  return concat(setup.backend, setup.compile.device, " for ", setup.compile.cpu,
                ", threads: ", setup.compile.threads);
}

ValueId Trial::given(const Tensor &tensor) {
  inputs_.push_back(tensor);
  return input(qc::concat("x", inputs_.size() - 1), tensor.type());
}

void Trial::addOutput(ValueId value, Check check) {
  output(qc::concat("y", checks_.size()), value);
  checks_.push_back(std::move(check));
}

void Trial::expect(ValueId value, Array expected, Tolerance tolerance) {
  addOutput(value, [expected = std::move(expected), tolerance](const Tensor &actual) {
    return matches(actual, expected, tolerance);
  });
}

void Trial::expectBytes(ValueId value, Tensor expected) {
  addOutput(value, [expected = std::move(expected)](const Tensor &actual) {
    return hasSameBytes(actual, expected);
  });
}

const Graph &Trial::finished() {
  if (!graph_)
    graph_ = must(finish());
  return *graph_;
}

std::string Trial::algorithms(const RunOptions &setup) {
  std::string lines;
  for (const KernelTime &kernel : must(must(Runner::create(finished(), setup)).runTimed(inputs_)))
    lines += kernel.algorithm + "\n";
  return lines;
}

void Trial::check(const Setups &setups) {
  const Graph &graph = finished();
  std::vector<Tensor> first;
  for (const RunOptions &setup : setups) {
    std::vector<Tensor> outputs = run(graph, inputs_, setup);
    bool mustRepeat = graph.hasQuantizedValues() && !first.empty();
    for (size_t i = 0; i < outputs.size(); ++i)
      EXPECT_TRUE(mustRepeat ? hasSameBytes(outputs[i], first[i]) : checks_[i](outputs[i]))
          << "output " << i << ", " << outputs[i].type() << ", on " << describe(setup);
    if (first.empty())
      first = std::move(outputs);
  }
}

testing::AssertionResult hasSameBytes(const Tensor &actual, const Tensor &expected) {
  if (actual == expected)
    return testing::AssertionSuccess();
  if (actual.type() != expected.type())
    return testing::AssertionFailure() << actual.type() << " is not " << expected.type();
  auto differing = std::ranges::mismatch(actual.bytes(), expected.bytes()).in1;
  size_t i = (differing - actual.bytes().begin()) / sizeOf(actual.kind());
  return mismatch(i, actual.toVector<double>()[i], expected.toVector<double>()[i]);
}

} // namespace qc::test
