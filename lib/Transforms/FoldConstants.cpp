// Computes at compile time what does not depend on the inputs.
#include "Passes.h"

#include "qc/Backends/Interpreter.h"
#include "qc/Support/Arithmetic.h"
#include "qc/Support/Limits.h"

namespace qc {
namespace {

/// A result may have this many elements however small its operands are.
constexpr int64_t smallConstant = 1 << 16;

int64_t bytesOf(const Graph &graph, const ValueIds &values) {
  int64_t bytes = 0;
  for (ValueId id : values)
    bytes = saturatingAdd(bytes, graph.type(id).isStatic() ? graph.type(id).byteSize() : 0);
  return bytes;
}

Status checkExpansion(const Graph &graph, const Node &node, int64_t stored, int64_t computed) {
  if (limits::mayExpand(stored, computed))
    return {};
  return unsupported(graph.describe(node), ": constants of ", stored, " bytes would grow to ",
                     computed, ", past the limit on expansion");
}

Result<std::vector<Tensor>> interpret(const Graph &graph) {
  std::vector<Tensor> results;
  std::vector<void *> buffers;
  results.reserve(graph.outputs().size());
  for (const Output &output : graph.outputs()) {
    if (!graph.type(output.value).isStatic())
      return invalidInput("a value of type ", graph.type(output.value), " is not a constant");
    buffers.push_back(results.emplace_back(graph.type(output.value)).mutableBytes().data());
  }
  QC_TRY(graph.verify());
  DimBindings sizes;
  QC_TRY(QC_TRY(makeInterpreter()->compile(graph, {}))->run({}, buffers, sizes, {}));
  return results;
}

/// `operands` stands in for those of `spec`.
Result<std::vector<Tensor>> evaluate(NodeSpec spec, const std::vector<Tensor> &operands) {
  Graph graph;
  spec.operands.clear();
  for (const Tensor &operand : operands)
    spec.operands.push_back(graph.addConstant(concat("operand ", spec.operands.size()), operand));
  const Type &type = graph.type(QC_TRY(graph.addNode(std::move(spec))));
  const Node &node = graph.nodes().front();
  // Sharing the bytes spares a copy of the weights.
  if (node.is("Reshape") && type.isStatic() && !type.isQuantized() &&
      !operands[0].type().isQuantized())
    return std::vector{operands[0].withType(type)};
  QC_TRY(checkExpansion(graph, node, bytesOf(graph, node.operands), bytesOf(graph, node.results)));
  for (ValueId result : node.results)
    QC_TRY(graph.addOutput(graph.value(result).name, result));
  return interpret(graph);
}

bool namesFreeDim(const Attributes &attributes) {
  return std::ranges::any_of(attributes, [](const auto &entry) {
    const auto *shape = std::get_if<Shape>(&entry.second);
    return shape && !isStatic(*shape);
  });
}

class ConstantFolder {
public:
  ConstantFolder(const Graph &graph, bool &changed) : uses_(graph), changed_(changed) {}

  /// Adds up all that will be computed, before any of it is.
  Status checkGrowth(const Graph &graph) const {
    std::vector<bool> isKnown;
    int64_t stored = 0, computed = 0;
    for (const Value &value : graph.values()) {
      isKnown.push_back(value.constant.has_value());
      stored += value.constant ? value.type.byteSize() : 0;
    }
    for (const Node &node : graph.nodes()) {
      if (!std::ranges::all_of(node.operands, [&](ValueId id) { return isKnown[indexOf(id)]; }) ||
          !node.bodies.empty() || !isWorthStoring(graph, node))
        continue;
      for (ValueId result : node.results)
        isKnown[indexOf(result)] = true;
      // These share their operand's bytes.
      if (!node.is("Identity") && !node.is("Reshape"))
        computed = saturatingAdd(computed, bytesOf(graph, node.results));
      QC_TRY(checkExpansion(graph, node, stored, computed));
    }
    return {};
  }

  Status operator()(Rewriter &rewriter, const Node &node) const {
    const Graph &source = rewriter.source();
    NodeSpec spec = rewriter.mappedSpec(node);
    if (node.is("If") || node.is("Loop"))
      return foldBodies(rewriter, node, std::move(spec));
    bool reducesNothing =
        node.op->name.starts_with("Reduce") && node.attributes.integers("axes").empty();
    if ((node.is("Identity") || node.is("Cast") || reducesNothing) &&
        source.type(node.operands[0]) == source.type(node.result())) {
      changed_ = true;
      rewriter.replace(node.result(), spec.operands[0]);
      return {};
    }
    auto isConstant = [&](ValueId id) { return rewriter.target().constant(id) != nullptr; };
    if (!std::ranges::all_of(spec.operands, isConstant) || !isWorthStoring(source, node))
      return rewriter.copy(node, std::move(spec));
    auto isQuantized = [&](ValueId id) { return source.type(id).isQuantized(); };
    if (!spec.quantization && std::ranges::any_of(node.operands, isQuantized))
      return moveCodes(rewriter, node, std::move(spec));

    changed_ = true;
    std::vector<Tensor> results = QC_TRY(evaluateNode(rewriter.target(), spec));
    for (size_t i = 0; i < results.size(); ++i)
      rewriter.replace(node.results[i], rewriter.target().addConstant(
                                            source.value(node.results[i]).name, results[i]));
    return {};
  }

private:
  Status foldBodies(Rewriter &rewriter, const Node &node, NodeSpec spec) const {
    if (node.is("If") && rewriter.target().constant(spec.operands[0])) {
      changed_ = true;
      return inlineBranch(rewriter, node, spec);
    }
    QC_TRY(sinkConstants(rewriter.target(), spec, changed_));
    QC_TRY(transformBodies(spec, [&](const Graph &body) { return foldConstants(body, changed_); }));
    return rewriter.copy(node, std::move(spec));
  }

  /// A large broadcast is cheaper to compute than to store, unless a product can then pack it.
  bool isWorthStoring(const Graph &graph, const Node &node) const {
    // Later nodes refer by name to a size that depends on data, so its node has to stay.
    if (namesFreeDim(node.attributes) ||
        !std::ranges::all_of(node.results, [&](ValueId id) { return graph.type(id).isStatic(); }))
      return false;
    int64_t operandSize = 0;
    for (ValueId operand : node.operands)
      operandSize += elementCount(graph.type(operand).shape()).bounds().lowest;
    auto readsAsWeights = [&](const Node *reader) {
      return reader->op->rule == QuantRule::Multiplies && reader->operands[0] != node.result();
    };
    return graph.type(node.result()).elementCount() <= std::max(operandSize, smallConstant) ||
           std::ranges::any_of(uses_.readers(node.result()), readsAsWeights);
  }

  /// A quantized constant stays stored as codes, so only its layout can be folded.
  Status moveCodes(Rewriter &rewriter, const Node &node, NodeSpec spec) const {
    Graph &target = rewriter.target();
    Tensor codes = *target.constant(spec.operands[0]);
    const Value &result = rewriter.source().value(node.result());
    if (node.is("Transpose"))
      codes = QC_TRY(transposeConstant(codes, node.attributes.integers("perm")));
    else if (node.is("Reshape") && !codes.type().quantization().axis)
      codes = codes.withType(codes.type().withShape(result.type.shape()));
    else
      return rewriter.copy(node, std::move(spec));
    changed_ = true;
    ValueId stored = target.addConstant(freshName(rewriter, result.name + "_codes"), codes);
    return rewriter.copy(node, {"Dequantize", {stored}, {}, node.name, {result.name}});
  }

  Uses uses_;
  bool &changed_;
};

/// Every MatMul's weights come this way as a model is loaded, so the interpreter is too slow.
Tensor transposeMatrix(const Tensor &matrix) {
  constexpr int64_t band = 16;
  int64_t rows = matrix.extents()[0], columns = matrix.extents()[1];
  Tensor moved(Type(matrix.kind(), {columns, rows}));
  visitKind(matrix.kind(), [&]<typename T>(T) {
    const T *from = matrix.values<T>().data();
    T *to = moved.mutableValues<T>().data();
    for (int64_t first = 0; first < rows; first += band)
      for (int64_t column = 0; column < columns; ++column)
        for (int64_t row = first; row < std::min(first + band, rows); ++row)
          to[column * rows + row] = from[row * columns + column];
  });
  return moved;
}

} // namespace

Result<std::vector<Tensor>> evaluateNode(const Graph &graph, const NodeSpec &spec) {
  std::vector<Tensor> operands;
  for (ValueId operand : spec.operands) {
    if (!graph.constant(operand))
      return invalidInput(quote(graph.value(operand).name), " is not a constant");
    operands.push_back(*graph.constant(operand));
  }
  return guardMemory([&] { return evaluate(spec, operands); });
}

Result<Tensor> transposeConstant(const Tensor &tensor, const Ints &permutation) {
  Tensor plain = tensor.withType(Type(tensor.kind(), tensor.type().shape()));
  Tensor moved =
      permutation == Ints{1, 0}
          ? transposeMatrix(plain)
          : QC_TRY(evaluate({"Transpose", {}, {{"perm", permutation}}}, {plain})).front();
  if (!tensor.type().isQuantized())
    return moved;
  Quantization quantization = tensor.type().quantization();
  if (quantization.isBlocked) {
    Extents pairs = extentsOf(quantization.pairShape(tensor.type().shape()));
    quantization.scales =
        QC_TRY(transposeConstant(Tensor::of(pairs, quantization.scales), permutation))
            .toVector<float>();
    quantization.offsets =
        QC_TRY(transposeConstant(Tensor::of(pairs, quantization.offsets), permutation))
            .toVector<int32_t>();
  }
  if (quantization.axis)
    quantization.axis = std::ranges::find(permutation, *quantization.axis) - permutation.begin();
  return moved.withType(Type(std::move(quantization), moved.type().shape()));
}

Result<Graph> foldConstants(const Graph &graph, bool &changed) {
  ConstantFolder folder(graph, changed);
  QC_TRY(folder.checkGrowth(graph));
  return Rewriter::run(graph, std::cref(folder));
}

} // namespace qc
