// Imports the nodes of one ONNX graph: the main one, or the body of a branch or a loop.
#pragma once

#include "Import/NodeImport.h"

namespace qc::onnx {

/// What all scopes of a flattened model share.
struct SharedImport {
  int64_t opset;
  Names names;
  std::unordered_map<std::string_view, const Result<Tensor> *> stored;
  /// For each tensor, the first DequantizeLinear that reads it as codes.
  std::unordered_map<std::string_view, const Operation *> dequantizers;
  /// How many values the unrolling of loops has made, in graphs that were kept or not.
  int64_t unrolledValues = 0;
};

class Scope {
public:
  using Operations = std::vector<const Operation *>;

  explicit Scope(SharedImport &shared, Evaluator::Assumption assume = {})
      : shared_(shared), state_(shared.opset, shared.names, std::move(assume)) {}

  SharedImport &shared() { return shared_; }
  ImportState &state() { return state_; }
  Graph &graph() { return state_.graph; }

  /// The nodes that the body's outputs need, in order, once it is sure that all are known ops.
  Result<Operations> plan(const Body &body, const Texts &outerTensors = {});
  Status addInput(const Port &input);
  /// An input of 4-bit integers is one of bytes. This makes its assumed value a constant.
  Status assumeFourBits(const Port &input);
  Status addOperations(const Operations &operations);
  /// A loop that is unrolled defines its names again in each round.
  void define(const std::string &name, ValueId value) { values_.insert_or_assign(name, value); }

  /// An initializer enters the graph when it is first read.
  Result<ValueId> valueOf(const std::string &name);
  /// As most ops read it: codes as plain integers, and float16 as float32.
  Result<ValueId> operandOf(const std::string &name);

private:
  Status addOperation(const Operation &operation);
  Result<ValueId> widened(ValueId value);
  const Tensor *storedTensor(const std::string &name) const;
  Type withQuantization(const std::string &name, const Type &type, bool isConstant) const;

  SharedImport &shared_;
  ImportState state_;
  std::unordered_map<std::string_view, Result<ValueId>> values_;
  std::unordered_map<ValueId, ValueId> widened_;
};

/// These give the values of the node's outputs.
Result<ValueIds> importIf(Scope &scope, NodeImport &node);
Result<ValueIds> importLoop(Scope &scope, NodeImport &node);

} // namespace qc::onnx
