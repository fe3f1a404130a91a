#include "Export/SpellOut.h"

#include "Export/Ops.h"
#include "qc/Graph/Rewriter.h"
#include "qc/Transforms/Transforms.h"

namespace qc::onnx {
namespace {

Tensor asStackOfOne(const Tensor &matrix) {
  Quantization grid = matrix.type().quantization();
  if (grid.axis)
    ++*grid.axis;
  return matrix.withType(Type(grid, {1, matrix.type().dim(0), matrix.type().dim(1)}));
}

class Speller {
public:
  explicit Speller(const Graph &graph) {
    for (const Value &value : graph.values())
      names_.reserve(value.name);
  }

  Status rewrite(Rewriter &rewriter, const Node &node) {
    target_ = &rewriter.target();
    NodeSpec spec = rewriter.mappedSpec(node);
    stem_ = spec.resultNames.front();
    QC_TRY(transformBodies(spec, spellOut));
    if (node.is("Lookup"))
      QC_TRY(lookup(rewriter, spec));
    else if (node.is("Swish"))
      QC_TRY(swish(spec));
    else if (node.is("FullyConnected") && target_->type(spec.operands[0]).rank() != 2)
      QC_TRY(fullyConnected(spec));
    return rewriter.copy(node, std::move(spec));
  }

private:
  Result<ValueId> add(NodeSpec spec) {
    spec.resultNames = {names_.fresh(concat(stem_, "_", spec.op))};
    return target_->addNode(std::move(spec));
  }

  /// A table is the function that it holds.
  static Status lookup(Rewriter &rewriter, NodeSpec &spec) {
    spec.operands = QC_TRY(inlineBody(rewriter, *spec.bodies[0], spec.operands));
    spec.op = spec.quantization ? "Quantize" : "Identity";
    spec.bodies.clear();
    return {};
  }

  /// ONNX has the op from opset 24 on, which few runtimes read.
  Status swish(NodeSpec &spec) {
    ValueId x = spec.operands[0];
    ValueId scaled = x;
    if (float alpha = spec.attributes.real("alpha"); alpha != 1)
      scaled = QC_TRY(
          add({"Mul",
               {x, target_->addConstant(names_.fresh(stem_ + "_alpha"), Tensor::scalar(alpha))}}));
    spec.op = "Mul";
    spec.operands = {x, QC_TRY(add({"Sigmoid", {scaled}}))};
    spec.attributes.clear();
    return {};
  }

  Status fullyConnected(NodeSpec &spec) {
    ValueIds factors = {spec.operands[0], QC_TRY(transposed(spec.operands[1]))};
    // ONNX Runtime rounds a 16-bit input to 8 bits if it meets a plain matrix of narrow codes.
    const Type &input = target_->type(factors[0]);
    const Tensor *matrix = target_->constant(factors[1]);
    if (input.isQuantized() && sizeOf(input.kind()) == 2 && input.rank() > 2 && matrix &&
        sizeOf(matrix->kind()) == 1)
      factors[1] = target_->addConstant(names_.fresh(stem_ + "_weights"), asStackOfOne(*matrix));
    bool hasBias = spec.operands.size() > 2;
    spec.op = hasBias ? "Add" : "MatMul";
    spec.operands =
        hasBias ? ValueIds{QC_TRY(add({"MatMul", factors})), spec.operands[2]} : factors;
    return {};
  }

  Result<ValueId> transposed(ValueId matrix) {
    if (transposes_.contains(matrix))
      return transposes_[matrix];
    if (const Tensor *stored = target_->constant(matrix))
      return transposes_[matrix] =
                 target_->addConstant(names_.fresh(target_->value(matrix).name + "_transposed"),
                                      QC_TRY(transposeConstant(*stored, {1, 0})));
    NodeSpec spec{"Transpose", {matrix}, {{"perm", Ints{1, 0}}}};
    if (const Type &type = target_->type(matrix);
        type.isQuantized() && !type.quantization().isBlocked) {
      spec.quantization = type.quantization();
      if (spec.quantization->axis)
        spec.quantization->axis = 1 - *spec.quantization->axis;
    }
    return transposes_[matrix] = QC_TRY(add(spec));
  }

  Names names_;
  Graph *target_ = nullptr;
  std::string stem_;
  std::map<ValueId, ValueId> transposes_;
};

} // namespace

Result<Graph> spellOut(const Graph &graph) {
  Graph plain =
      QC_TRY(expandComposites(graph, [](const Node &node) { return !hasSpelling(node.op->name); }));
  Speller speller(plain);
  return Rewriter::run(
      plain, [&](Rewriter &rewriter, const Node &node) { return speller.rewrite(rewriter, node); });
}

} // namespace qc::onnx
