// Works out values while a graph is imported, for ops that take a shape or a setting as an input.
//
// Shape arithmetic is imported as ordinary nodes. Only when an op asks for a value are the nodes
// behind it evaluated: by the interpreter, or over Dims where free dimensions take part.
#pragma once

#include "Import/Symbolic.h"
#include "qc/Graph/Graph.h"

namespace qc::onnx {

class Evaluator {
public:
  /// Gives the value that an input is taken to have, if any.
  using Assumption = std::function<std::optional<Tensor>(const std::string &input)>;

  explicit Evaluator(const Graph &graph, Assumption assume = {})
      : graph_(graph), assume_(std::move(assume)) {}

  Result<Tensor> constant(ValueId id);
  /// The elements of a small integer tensor, which may depend on free dimensions.
  Result<Numbers> numbers(ValueId id);

private:
  using Known = std::variant<Tensor, Numbers>;

  const Result<Known> &evaluate(ValueId root);
  std::optional<ValueId> nextOperandToEvaluate(const Node &node, size_t &position) const;
  Result<Known> assumed(const Value &input) const;
  Result<Known> compute(ValueId id) const;
  std::optional<Numbers> computeSymbolically(const Node &node) const;
  std::optional<Numbers> rearrange(const Node &node, const std::vector<Numbers> &operands) const;

  const Graph &graph_;
  Assumption assume_;
  std::unordered_map<ValueId, Result<Known>> known_;
};

} // namespace qc::onnx
