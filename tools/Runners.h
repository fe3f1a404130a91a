// Finds the code that serves a sample.
#pragma once

#include "Common/Tool.h"

namespace qc::tools {

/// Some models load only once the shapes of their inputs, or the values of a few, are known: say,
/// if a Reshape's target is an input. They are loaded anew whenever a sample changes those.
class Runners {
public:
  /// For a graph that serves every sample.
  explicit Runners(Runner runner) : runner_(std::move(runner)) {}
  /// `inputs` is a graph with the inputs of the request's model.
  Runners(const Request &request, const Graph &inputs);

  Result<Runner *> runnerFor(const Sample &sample);

private:
  bool serves(const Sample &sample) const;

  const Request *request_ = nullptr;
  std::vector<std::string> inputNames_;
  std::optional<Runner> runner_;
  /// What the runner takes for granted, by the position of the input.
  std::map<size_t, Extents> shapes_;
  std::map<size_t, Tensor> values_;
};

} // namespace qc::tools
