#include "Testing.h"

#include <cmath>

namespace qc {

void PrintTo(const Tensor &tensor, std::ostream *out) { // NOLINT: GoogleTest looks for this name.
  constexpr size_t shown = 24;
  std::vector<double> values = tensor.toVector<double>();
  values.resize(std::min(values.size(), shown));
  *out << tensor.type() << " {" << join(values) << (tensor.size() > shown ? ", ...}" : "}");
}

} // namespace qc

namespace qc::test {

/// Any message from Vulkan's validation layer then fails the call that caused it.
const int validates = setenv("QC_VULKAN_VALIDATE", "1", /*overwrite=*/0);

int64_t Random::integer(int64_t lowest, int64_t highest) {
  return std::uniform_int_distribution<int64_t>(lowest, highest)(engine_);
}

float Random::real(float lowest, float highest) {
  return std::uniform_real_distribution<float>(lowest, highest)(engine_);
}

Tensor Random::floats(const Extents &extents, float lowest, float highest) {
  Tensor tensor(Type(ElemKind::Float32, shapeOf(extents)));
  for (float &value : tensor.mutableValues<float>())
    value = real(lowest, highest);
  return tensor;
}

Tensor Random::integers(const Type &type, int64_t lowest, int64_t highest) {
  Tensor tensor(type);
  visitKind(type.kind(), [&](auto zero) {
    for (auto &value : tensor.mutableValues<decltype(zero)>())
      value = static_cast<decltype(zero)>(integer(lowest, highest));
  });
  return tensor;
}

std::vector<Tensor> run(const Graph &graph, const std::vector<Tensor> &inputs,
                        const RunOptions &options) {
  return must(must(Runner::create(graph, options)).run(inputs));
}

testing::AssertionResult isClose(const Tensor &actual, const Tensor &expected, double tolerance) {
  if (actual.extents() != expected.extents())
    return testing::AssertionFailure() << actual.type() << " is not " << expected.type();
  std::vector<double> got = actual.toVector<double>();
  std::vector<double> wanted = expected.toVector<double>();
  for (size_t i = 0; i < got.size(); ++i) {
    bool isSame = got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]));
    double allowed = tolerance * std::max(1.0, std::abs(wanted[i]));
    if (!isSame && !(std::isfinite(wanted[i]) && std::abs(got[i] - wanted[i]) <= allowed))
      return testing::AssertionFailure()
             << "element " << i << " is " << got[i] << ", not " << wanted[i];
  }
  return testing::AssertionSuccess();
}

double sqnr(const Tensor &actual, const Tensor &expected) {
  std::vector<double> got = actual.toVector<double>();
  std::vector<double> wanted = expected.toVector<double>();
  double signal = 0;
  double noise = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    signal += wanted[i] * wanted[i];
    noise += (got.at(i) - wanted[i]) * (got.at(i) - wanted[i]);
  }
  return 10 * std::log10(signal / noise);
}

} // namespace qc::test
