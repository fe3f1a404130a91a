// What the tests of the CPU backend's fast forms share.
#pragma once

#include "Trial.h"

namespace qc::test {

inline Quantization unscaled(ElemKind storage, int32_t offset = 0) {
  return Quantization::perTensor(storage, 1, offset);
}

inline Tensor codesOf(const Array &values, const Quantization &grid) {
  Tensor codes(Type(grid, shapeOf(values.extents)));
  visitKind(grid.storage, [&]<typename T>(T) {
    std::ranges::transform(values.values, codes.mutableValues<T>().begin(),
                           [](double value) { return static_cast<T>(value); });
  });
  return codes;
}

inline RunOptions on(const std::string &cpu, int threads = 1) {
  return {"cpu", {threads, "emulate:" + cpu}};
}

/// Without VNNI and with it, at each vector width.
inline const Setups families = {on("nehalem"), on("haswell", 3), on("alderlake"),
                                on("skylake-avx512", 2), on("cascadelake")};

/// A batch of the highest code, the lowest, the two by the sign of the first filter's weights, the
/// reverse of that, and random codes.
inline Tensor worstInputs(const Array &weights, const Extents &size, const Quantization &grid,
                          Random &random) {
  const Extents &n = weights.extents;
  return codesOf(Array({5, n[1], size[0], size[1]},
                       [&](const Extents &i) -> double {
                         bool isPositive = weights({0, i[1], i[2] % n[2], i[3] % n[3]}) > 0;
                         if (i[0] == 4)
                           return random.integer(grid.lowestCode(), grid.highestCode());
                         return std::array{true, false, isPositive, !isPositive}[i[0]]
                                    ? grid.highestCode()
                                    : grid.lowestCode();
                       }),
                 grid);
}

inline void addConvolution(Trial &t, const Tensor &weights, const Extents &size,
                           const Quantization &grid, int64_t stride, Random &random) {
  Tensor x = worstInputs(weights, size, grid, random);
  int64_t pad = weights.extents()[2] / 2;
  Window window{{stride, stride}, {pad, pad, pad, 0}, {1, 1}};
  t.expect(t.conv(t.given(x), t.constant(weights), {}, window), convolved(x, weights, window));
}

inline testing::AssertionResult takes(Trial &t, const std::string &cpu,
                                      const std::string &algorithm) {
  std::string taken = t.algorithms(on(cpu));
  return taken.find(algorithm) != std::string::npos ? testing::AssertionSuccess()
                                                    : testing::AssertionFailure()
                                                          << "'" << algorithm << "' is not among\n"
                                                          << taken;
}

} // namespace qc::test
