#include "Import/Importer.h"

#include "Import/Flatten.h"
#include "Import/ModelEdits.h"
#include "Import/Scope.h"

namespace qc::onnx {
namespace {

Result<SharedImport> startImport(Model &model, const LoadOptions &options) {
  if (model.opset < oldestOpset || model.opset > newestOpset)
    return unsupported("opset ", model.opset, " is not supported, only ", oldestOpset, " to ",
                       newestOpset);
  SharedImport shared{model.opset, QC_TRY(flatten(model))};
  QC_TRY(applyOptions(model, options));
  for (const Initializer &initializer : model.initializers)
    shared.stored.emplace(initializer.name, &initializer.tensor);
  return shared;
}

/// A formula has no name, so the file's is kept for when the graph is written.
void noteDimNames(Graph &graph, const Port &output, const Shape &shape) {
  const Shape &declared = output.type->shape();
  for (size_t axis = 0; axis < shape.size() && declared.size() == shape.size(); ++axis) {
    std::string name = declared[axis].parts().name;
    if (!shape[axis].isConstant() && !name.empty() && !isUnnamedDim(name) &&
        name != shape[axis].parts().name)
      graph.metadata[dimNameKey(output.name, axis)] = name;
  }
}

Status addOutput(Scope &scope, const Port &output, const LoadOptions &options) {
  if (!output.type)
    return output.type.error().within(concat("output ", quote(output.name)));
  if (isFourBit(*output.type) && !options.assumeInput)
    return unsupported("output ", quote(output.name), ": only constants can be 4-bit integers");
  Graph &graph = scope.graph();
  ValueId value = QC_TRY(scope.valueOf(output.name));
  if (isFourBit(graph.type(value)))
    value = QC_TRY(scope.operandOf(output.name));
  if (output.type->kind() == ElemKind::Float16 && graph.type(value).kind() == ElemKind::Float32) {
    NodeSpec spec = castSpec(value, ElemKind::Float16);
    spec.resultNames = {scope.shared().names.fresh(output.name + "_float16")};
    value = QC_TRY(graph.addNode(std::move(spec)));
  }
  noteDimNames(graph, output, graph.type(value).shape());
  return graph.addOutput(output.name, value);
}

} // namespace

Result<Graph> importModel(Model model, const LoadOptions &options) {
  SharedImport shared = QC_TRY(startImport(model, options));
  Scope scope(shared, options.assumeInput);
  // First, because an unknown operator says more than the odd types that come with it.
  Scope::Operations operations = QC_TRY(scope.plan(model));
  Graph &graph = scope.graph();
  graph.name = model.name;
  graph.metadata = model.metadata;
  for (const Port &input : model.inputs)
    QC_TRY(scope.addInput(input));
  for (const Port &input : model.inputs)
    if (isFourBit(*input.type))
      QC_TRY(scope.assumeFourBits(input));
  QC_TRY(scope.addOperations(operations));
  for (const Port &output : model.outputs)
    QC_TRY(addOutput(scope, output, options));
  QC_TRY(graph.verify());
  return std::move(graph);
}

Result<Graph> importInputs(Model model, const LoadOptions &options) {
  SharedImport shared = QC_TRY(startImport(model, options));
  Scope scope(shared);
  QC_TRY(scope.plan(model));
  for (const Port &input : model.inputs)
    QC_TRY(scope.addInput(input));
  return std::move(scope.graph());
}

} // namespace qc::onnx
