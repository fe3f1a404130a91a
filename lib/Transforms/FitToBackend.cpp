// Replaces the quantized nodes that a backend cannot run by ones that it can.
#include "Passes.h"

#include "qc/Backends/Backend.h"
#include "qc/Graph/Builder.h"

#include <array>

namespace qc {
namespace {

constexpr std::array<std::string_view, 28> functionsOfOneValue = {
    "Abs",  "Ceil",  "Celu",       "Clip",        "Cos",       "Elu",       "Erf",
    "Exp",  "Floor", "Gelu",       "HardSigmoid", "HardSwish", "LeakyRelu", "Log",
    "Mish", "Neg",   "Reciprocal", "Relu",        "Round",     "Selu",      "Sigmoid",
    "Sign", "Sin",   "Softplus",   "Softsign",    "Sqrt",      "Swish",     "Tanh"};

using Chain = std::vector<const Node *>;

bool hasByteCodes(const Type &type) {
  return type.isQuantized() && sizeOf(type.kind()) == 1 && !type.quantization().axis;
}

class Fitter {
public:
  Fitter(const Graph &graph, const Backend &backend)
      : graph_(graph), backend_(backend), uses_(graph) {}

  Status operator()(Rewriter &rewriter, const Node &node) {
    NodeSpec spec = rewriter.mappedSpec(node);
    if (!node.is("Lookup"))
      QC_TRY(
          transformBodies(spec, [&](const Graph &body) { return fitToBackend(body, backend_); }));
    if (Chain chain = chainToTabulate(node); !chain.empty())
      return rewriter.copy(node, QC_TRY(tabulate(rewriter, chain)));
    Support support = supportOf(node);
    if (support == Support::Direct)
      return rewriter.copy(node, std::move(spec));
    if (support != Support::Lowered || !canBeLowered(graph_, node))
      return keepInFloat(rewriter, node, std::move(spec));
    NodeSpec last =
        QC_TRY(lowerProduct(rewriter.target(), spec, graph_.type(node.result()).shape()));
    last.name = spec.name;
    last.resultNames = spec.resultNames;
    last.quantization = spec.quantization;
    return rewriter.copy(node, std::move(last));
  }

private:
  Support supportOf(const Node &node) const {
    if (node.op->rule == QuantRule::Converts || node.is("Lookup"))
      return Support::Direct;
    for (const ValueIds &values : {node.operands, node.results})
      for (ValueId value : values)
        if (graph_.type(value).isQuantized())
          return backend_.support(graph_, node, graph_.type(value).kind());
    return Support::Direct;
  }

  /// The functions that lead from codes to the codes that `last` gives, if one needs a table.
  Chain chainToTabulate(const Node &last) const {
    if (!hasByteCodes(graph_.type(last.result())))
      return {};
    Chain chain;
    bool needsTable = false;
    for (const Node *node = &last; node && isFunctionOfOneValue(*node);) {
      chain.push_back(node);
      needsTable |= backend_.support(graph_, *node, ElemKind::Int8) == Support::Lookup;
      ValueId operand = node->operands[0];
      if (graph_.type(operand).isQuantized()) {
        std::ranges::reverse(chain);
        return needsTable && hasByteCodes(graph_.type(operand)) ? chain : Chain();
      }
      node = uses_.soleReader(operand) ? graph_.producer(operand) : nullptr;
    }
    return {};
  }

  /// The interpreter works out the table, so it holds the very codes that the chain would give.
  Result<NodeSpec> tabulate(Rewriter &rewriter, const Chain &chain) const {
    ValueId input = chain.front()->operands[0];
    Tensor table(graph_.type(input).withShape({256}));
    for (int64_t i = 0; i < table.size(); ++i)
      table.mutableBytes()[i] = static_cast<std::byte>(lowestOf(table.kind()) + i);
    Builder function;
    ValueId real = function.input("x", Shape());
    NodeSpec spec;
    for (const Node *node : chain) {
      Graph scratch;
      spec = graph_.specOf(*node);
      spec.operands = {scratch.addConstant("table", table)};
      table = QC_TRY(evaluateNode(scratch, spec)).front();
      real = function.op(spec.op, {real}, spec.attributes);
    }
    function.output("y", real);
    spec.op = "Lookup";
    spec.operands = {
        rewriter.mapped(input),
        rewriter.target().addConstant(freshName(rewriter, spec.resultNames[0] + "_table"), table)};
    spec.attributes.clear();
    spec.bodies = {std::make_shared<const Graph>(QC_TRY(function.finish()))};
    return spec;
  }

  Status keepInFloat(Rewriter &rewriter, const Node &node, NodeSpec spec) {
    Graph &target = rewriter.target();
    for (ValueId &operand : spec.operands)
      if (target.type(operand).isQuantized())
        operand = QC_TRY(dequantized(rewriter, operand));
    std::optional<Quantization> grid = std::exchange(spec.quantization, {});
    if (!grid)
      return rewriter.copy(node, std::move(spec));
    std::string name = spec.resultNames[0];
    spec.resultNames[0] = freshName(rewriter, name + "_unrounded");
    QC_TRY(rewriter.copy(node, std::move(spec)));
    ValueId real = rewriter.mapped(node.result());
    rewriter.replace(node.result(),
                     QC_TRY(target.addNode({"Quantize", {real}, {}, {}, {name}, grid})));
    return {};
  }

  Result<ValueId> dequantized(Rewriter &rewriter, ValueId codes) {
    if (!reals_.contains(codes)) {
      std::string name = freshName(rewriter, rewriter.target().value(codes).name + "_dequantized");
      reals_[codes] = QC_TRY(rewriter.target().addNode({"Dequantize", {codes}, {}, {}, {name}}));
    }
    return reals_.at(codes);
  }

  const Graph &graph_;
  const Backend &backend_;
  Uses uses_;
  std::map<ValueId, ValueId> reals_;
};

} // namespace

bool isFunctionOfOneValue(const Node &node) {
  return std::ranges::count(functionsOfOneValue, node.op->name) != 0;
}

Result<Graph> fitToBackend(const Graph &graph, const Backend &backend) {
  return guardMemory([&] { return Rewriter::run(graph, Fitter(graph, backend)); });
}

} // namespace qc
