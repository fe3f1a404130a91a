// Helpers that every test suite uses.
#pragma once

#include "qc/Backends/Runner.h"
#include "qc/Graph/Builder.h"

#include <gtest/gtest.h>

#include <random>
#include <stdexcept>

namespace qc {
void PrintTo(const Tensor &tensor, std::ostream *out); // NOLINT: GoogleTest looks for this name.
} // namespace qc

namespace qc::test {

/// The value, or an exception that fails the test with the error's message.
template <typename T>
T must(Result<T> result) {
  if (!result)
    throw std::runtime_error(result.error().message);
  return std::move(result).take();
}

/// Passes if `result` is an error whose message holds `part`.
template <typename T>
testing::AssertionResult failsWith(const Result<T> &result, std::string_view part) {
  if (result)
    return testing::AssertionFailure() << "there was no error";
  if (result.error().message.find(part) == std::string::npos)
    return testing::AssertionFailure() << "the error was: " << result.error().message;
  return testing::AssertionSuccess();
}

/// Seeded random inputs.
class Random {
public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  /// Both ends are included.
  int64_t integer(int64_t lowest, int64_t highest);
  float real(float lowest, float highest);
  bool chance(float probability = 0.5F) { return real(0, 1) < probability; }
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[integer(0, std::ssize(choices) - 1)];
  }

  Tensor floats(const Extents &extents, float lowest = -1, float highest = 1);
  /// Of an integer or quantized type.
  Tensor integers(const Type &type, int64_t lowest, int64_t highest);
  Tensor integers(const Type &type) {
    return integers(type, lowestOf(type.kind()), highestOf(type.kind()));
  }

private:
  std::mt19937_64 engine_;
};

std::vector<Tensor> run(const Graph &graph, const std::vector<Tensor> &inputs,
                        const RunOptions &options = {.backend = "interpreter"});

/// Passes if the shapes agree and each element is within `tolerance` * max(1, |expected|).
testing::AssertionResult isClose(const Tensor &actual, const Tensor &expected, double tolerance);

/// 10 log10(signal / error), in dB.
double sqnr(const Tensor &actual, const Tensor &expected);

} // namespace qc::test
