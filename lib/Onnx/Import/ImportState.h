// A graph that is being imported, and how values pass from it into the body of a branch or a loop.
#pragma once

#include "Format/Model.h"
#include "Import/Evaluator.h"

namespace qc::onnx {

class ImportState {
public:
  ImportState(int64_t opset, Names &names, Evaluator::Assumption assume = {})
      : opset(opset), names(names), assuming(graph, std::move(assume)) {}

  int64_t opset;
  Names &names; ///< Shared by all graphs of a model. Starts out with every tensor name of the file.
  Graph graph;
  Evaluator evaluator{graph};
  /// For values without which the model cannot be loaded.
  Evaluator assuming;

  /// Whether the value follows from constants and free dimensions alone.
  bool isFixed(ValueId id);

private:
  std::vector<bool> isFixed_;
};

/// A body sees nothing around it. Fixed values are copied in, with the nodes behind them, so that
/// weights stay weights and shapes stay known. Any other becomes an input.
class Captures {
public:
  Captures(ImportState &outer, Graph &body) : outer_(outer), body_(body) {}

  /// The body's counterpart of a value of the outer graph.
  Result<ValueId> bringIn(ValueId value);
  /// The outer values that the inputs made so far stand for.
  const ValueIds &operands() const { return operands_; }

private:
  Status copyFixed(ValueId root);

  ImportState &outer_;
  Graph &body_;
  ValueIds operands_;
  std::unordered_map<ValueId, ValueId> inside_;
};

} // namespace qc::onnx
