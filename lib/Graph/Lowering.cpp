#include "qc/Graph/Lowering.h"

#include "NodeLowering.h"
#include "qc/Kernel/Math.h"

namespace qc {
namespace {

class GraphLowering {
public:
  GraphLowering(const Graph &graph, const LoweringOptions &options)
      : graph_(graph), options_(options), stored_(graph.values().size()) {
    program_.allowsFusedMultiplyAdd = !graph.hasQuantizedValues();
  }

  Result<Program> run() {
    for (ValueId input : graph_.inputs())
      addInput(input);
    for (const Node &node : graph_.nodes()) {
      std::vector<Stored> operands;
      for (ValueId operand : node.operands)
        operands.push_back(storedOf(operand));
      NodeLowering lowering(program_, node, std::move(operands), addTemporary(node.result()));
      if (graph_.type(node.result()).elementCount() > 0)
        node.op->lower(lowering);
    }
    for (const Output &output : graph_.outputs())
      addOutput(output);
    for (const std::string &name : options_.observed) {
      std::optional<ValueId> id = graph_.findValue(name);
      if (!id || graph_.constant(*id) || graph_.type(*id).kind() != ElemKind::Float32)
        return invalidInput(quote(name),
                            " is not a float32 input or result, so it cannot be observed");
      program_.observed.push_back(storedOf(*id).buffer);
    }
    return std::move(program_);
  }

private:
  Type storedType(const Type &type) const {
    if (!options_.prefersUnsignedCodes || !type.isQuantized() || type.kind() != ElemKind::Int8)
      return type;
    Quantization shifted = type.quantization();
    shifted.storage = ElemKind::UInt8;
    for (int32_t &offset : shifted.offsets)
      offset -= lowestOf(ElemKind::Int8);
    return {shifted, type.shape()};
  }

  Stored addBuffer(const std::string &name, BufferRole role, const Type &type) {
    return {program_.addBuffer(name, role, type.kind(), type.extents()), type};
  }

  Stored addTemporary(ValueId id) {
    const Value &value = graph_.value(id);
    stored_[indexOf(id)] = addBuffer(value.name, BufferRole::Temporary, storedType(value.type));
    return *stored_[indexOf(id)];
  }

  Stored storedOf(ValueId id) {
    std::optional<Stored> &stored = stored_[indexOf(id)];
    if (!stored)
      stored = {program_.addConstant(graph_.value(id).name, *graph_.constant(id)), graph_.type(id)};
    return *stored;
  }

  void copy(const Stored &from, const Stored &to, bool isOutput) {
    if (to.type.elementCount() == 0)
      return;
    program_.kernels.push_back(copyKernel(program_, from.buffer, to.buffer, [&](const Expr &value) {
      return isOutput && isFloat(value.kind()) ? canonicalNaN(value)
                                               : recode(value, from.type, to.type);
    }));
  }

  // The caller's buffers are reached through copies, which leaves the kernels between them free to
  // choose storage. Fusion removes the copies that nothing needs.
  void addInput(ValueId id) {
    Stored given = addBuffer(graph_.value(id).name, BufferRole::Input, graph_.type(id));
    program_.inputs.push_back(given.buffer);
    copy(given, addTemporary(id), false);
  }

  void addOutput(const Output &output) {
    Stored wanted = addBuffer(output.name, BufferRole::Output, graph_.type(output.value));
    program_.outputs.push_back(wanted.buffer);
    copy(storedOf(output.value), wanted, true);
  }

  const Graph &graph_;
  const LoweringOptions &options_;
  Program program_;
  std::vector<std::optional<Stored>> stored_;
};

} // namespace

Result<Program> lower(const Graph &graph, const LoweringOptions &options) {
  if (std::set<std::string> free = graph.freeDims(); !free.empty())
    return invalidInput("the free dimension ", quote(*free.begin()), " needs a size");
  QC_TRY(graph.verify());
  return GraphLowering(graph, options).run();
}

} // namespace qc
