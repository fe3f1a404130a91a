// A graph with its inputs and expected outputs, to be checked wherever it can run.
#pragma once

#include "Oracles.h"
#include "Testing.h"

namespace qc::test {

using Setups = std::vector<RunOptions>;

/// Those of x86-64, nehalem, haswell and native that this machine can run.
const std::vector<std::string> &processors();
/// Every backend on one thread, the interpreter first, then Vulkan's shaders for a GPU, and each
/// named processor on several.
const Setups &everySetup();
std::string describe(const RunOptions &setup);

/// A quantized output ignores this: it must be the nearest code, give or take float32's rounding.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
  bool tellsZerosApart = false;
};

class Trial : public Builder {
public:
  /// An input that is fed `tensor`.
  ValueId given(const Tensor &tensor);
  /// `expected` is rounded to the output's kind first, if that is a float.
  void expect(ValueId value, Array expected, Tolerance tolerance = {});
  /// For integers that a double cannot hold.
  void expectBytes(ValueId value, Tensor expected);

  /// A graph with quantized values must also give the same bytes on every setup.
  void check(const Setups &setups = everySetup());

  /// What a setup's kernels say that they do, with a line for each.
  std::string algorithms(const RunOptions &setup);

private:
  using Check = std::function<testing::AssertionResult(const Tensor &)>;
  const Graph &finished();
  void addOutput(ValueId value, Check check);

  std::optional<Graph> graph_;
  std::vector<Tensor> inputs_;
  std::vector<Check> checks_;
};

/// Passes if the types and bytes agree. A failure names the first element that differs.
testing::AssertionResult hasSameBytes(const Tensor &actual, const Tensor &expected);

} // namespace qc::test
