// ONNX's convolutions, matrix products, pools, normalizations and Softmax.
#include "Import/NodeImport.h"

#include "qc/Support/Arithmetic.h"

namespace qc::onnx {
namespace {

Result<std::string> readAutoPad(NodeImport &node) {
  std::string mode =
      QC_TRY(node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
  Ints pads = node.find<Ints>("pads").value_or(Ints());
  if (mode != "NOTSET" && pads != Ints(pads.size()))
    return invalidInput("it has both pads and auto_pad ", mode);
  return mode == "VALID" ? "NOTSET" : mode;
}

Result<NodeSpec> withAutoPad(NodeImport &node, NodeSpec spec) {
  Ints strides = node.find<Ints>("strides").value_or(Ints());
  if (node.find<std::string>("auto_pad") == "VALID" && spec.attributes.contains("ceil_mode") &&
      spec.attributes.integer("ceil_mode") != 0 && strides != Ints(strides.size(), 1))
    return unsupported("ONNX and its runtimes disagree on the size that ceil_mode gives with "
                       "auto_pad VALID; give it pads instead");
  spec.attributes["auto_pad"] = QC_TRY(readAutoPad(node));
  if (spec.attributes.text("auto_pad") != "NOTSET")
    spec.attributes.erase("pads");
  return spec;
}

Result<NodeSpec> windowed(NodeImport &node) {
  return withAutoPad(node, QC_TRY(importSameOp(node)));
}

Result<Shape> readKernel(NodeImport &node) {
  const Shape &weights = node.shape(1);
  if (weights.size() < 3 || weights.size() != node.shape(0).size())
    return invalidInput("weights ", toString(weights), " do not fit the input ",
                        toString(node.shape(0)));
  Shape kernel(weights.begin() + 2, weights.end());
  std::optional<Ints> declared = node.find<Ints>("kernel_shape");
  if (declared && !std::ranges::equal(shapeOf(*declared), kernel, mayEqual))
    return invalidInput("kernel_shape [", join(*declared), "] is not that of the weights ",
                        toString(weights));
  return kernel;
}

Result<NodeSpec> conv(NodeImport &node) {
  QC_TRY(readKernel(node));
  return windowed(node);
}

Result<Ints> perSpatialAxis(NodeImport &node, const std::string &name, int64_t fallback) {
  size_t count = node.shape(0).size() - 2;
  Ints values = node.find<Ints>(name).value_or(Ints(count, fallback));
  if (values.size() != count)
    return invalidInput(name, " has ", values.size(), " entries, not ", count);
  return values;
}

Result<NodeSpec> convTranspose(NodeImport &node) {
  Shape kernel = QC_TRY(readKernel(node));
  NodeSpec spec = QC_TRY(importSameOp(node));
  std::string mode = QC_TRY(readAutoPad(node));
  std::optional<Ints> wanted = node.find<Ints>("output_shape");
  if (!wanted && mode == "NOTSET")
    return spec;

  // The pads are whatever gives the wanted size. Some exporters put batch and channels before it.
  size_t count = kernel.size();
  if (wanted && wanted->size() != count && wanted->size() != count + 2)
    return invalidInput("output_shape has ", wanted->size(), " entries, not ", count);
  Ints strides = QC_TRY(perSpatialAxis(node, "strides", 1));
  Ints dilations = QC_TRY(perSpatialAxis(node, "dilations", 1));
  Ints extra = QC_TRY(perSpatialAxis(node, "output_padding", 0));
  Ints pads(2 * count);
  for (size_t axis = 0; axis < count; ++axis) {
    const Dim &input = node.shape(0)[axis + 2];
    Dim output = wanted ? Dim((*wanted)[wanted->size() - count + axis]) : input * strides[axis];
    Dim excess = (input - 1) * strides[axis] + extra[axis] + (kernel[axis] - 1) * dilations[axis] +
                 1 - output;
    if (!excess.isConstant())
      return unsupported("its padding depends on free dimensions; give them sizes");
    int64_t total = std::max<int64_t>(excess.value(), 0);
    extra[axis] = saturatingAdd(extra[axis], total - excess.value());
    pads[axis] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    pads[axis + count] = total - pads[axis];
  }
  spec.attributes["pads"] = pads;
  spec.attributes["output_padding"] = extra;
  return spec;
}

Result<NodeSpec> maxPool(NodeImport &node) {
  int64_t order = node.integer("storage_order", 0);
  NodeSpec spec = QC_TRY(windowed(node));
  if (node.operation().outputs.size() < 2)
    return spec;
  QC_TRY(node.give(spec));
  spec.op = "MaxPoolIndices";
  spec.attributes["storage_order"] = order;
  return spec;
}

Result<NodeSpec> globalPool(NodeImport &node) {
  if (node.type(0).rank() < 3)
    return invalidInput("its input ", node.type(0), " has no spatial axis");
  return NodeSpec{node.op() == "GlobalMaxPool" ? "ReduceMax" : "ReduceMean",
                  {node.input(0)},
                  {{"axes", axisRange(2, node.type(0).rank())}, {"keepdims", int64_t{1}}}};
}

/// Swaps the last two axes.
Result<ValueId> transposed(NodeImport &node, ValueId x) {
  int rank = node.graph().type(x).rank();
  if (rank < 2)
    return x;
  Ints order = axisRange(0, rank);
  std::swap(order[rank - 2], order[rank - 1]);
  return node.add({"Transpose", {x}, {{"perm", order}}});
}

Result<ValueId> scaled(NodeImport &node, ValueId x, float factor) {
  return factor == 1 ? x : node.add({"Mul", {x, node.addConstant(Tensor::scalar(factor))}});
}

/// Nothing if `addend` differs between rows.
Result<std::optional<ValueId>> asBias(NodeImport &node, ValueId addend, const Dim &columns) {
  const Shape &shape = node.graph().type(addend).shape();
  Dim length = shape.empty() ? Dim(1) : shape.back();
  if (elementCount(shape) != length)
    return std::optional<ValueId>();
  if (shape.size() != 1)
    addend = QC_TRY(node.add(reshapeSpec(addend, {length})));
  if (length != columns)
    addend = QC_TRY(node.add({"Expand", {addend}, {{"shape", Shape{columns}}}}));
  return std::optional(addend);
}

Result<NodeSpec> gemm(NodeImport &node) {
  if (node.type(1).rank() != 2 || (node.opset() < 29 && node.type(0).rank() != 2))
    return invalidInput("it multiplies matrices, not ", node.type(0), " by ", node.type(1));
  if (node.has(2) && node.type(2).rank() > node.type(0).rank())
    return invalidInput("its addend ", node.type(2), " has more axes than the product");
  float alpha = node.find<float>("alpha").value_or(1);
  float beta = node.find<float>("beta").value_or(1);
  ValueId x = node.integer("transA", 0) ? QC_TRY(transposed(node, node.input(0))) : node.input(0);
  ValueId weights =
      node.integer("transB", 0) ? node.input(1) : QC_TRY(transposed(node, node.input(1)));
  if (node.graph().constant(node.input(1))) {
    weights = QC_TRY(scaled(node, weights, alpha));
    alpha = 1;
  }
  NodeSpec spec{"FullyConnected", {x, weights}};
  if (alpha != 1)
    spec = {"Mul", {QC_TRY(node.add(spec)), node.addConstant(Tensor::scalar(alpha))}};
  node.ignoreInput(2);
  if (!node.has(2) || beta == 0)
    return spec;

  ValueId addend = QC_TRY(scaled(node, node.input(2), beta));
  std::optional<ValueId> bias = QC_TRY(asBias(node, addend, node.graph().type(weights).dim(0)));
  if (!bias || alpha != 1)
    return NodeSpec{"Add", {QC_TRY(node.add(spec)), addend}};
  spec.operands.push_back(*bias);
  return spec;
}

Result<NodeSpec> batchNormalization(NodeImport &node) {
  node.ignore({"momentum"});
  const std::vector<std::string> &outputs = node.operation().outputs;
  // Before opset 14, asking for the running statistics is what selects training.
  if (node.integer("training_mode", 0) || outputs.size() - std::ranges::count(outputs, "") > 1)
    return unsupported("training mode is not supported");
  if (node.integer("spatial", 1) != 1)
    return unsupported("statistics per position (spatial = 0) are not supported");
  return importSameOp(node);
}

Result<NodeSpec> softmax(NodeImport &node) {
  const Shape &shape = node.shape(0);
  bool isOld = node.opset() < 13;
  int64_t axis = QC_TRY(resolveAxis(node.integer("axis", isOld ? 1 : -1), std::ssize(shape)));
  // The old op works on all axes from `axis` on, as if they were one.
  Dim length = elementCount(std::span(shape).subspan(axis));
  if (!isOld || length == shape[axis])
    return NodeSpec{node.op(), {node.input(0)}, {{"axis", axis}}};
  Shape rows(shape.begin(), shape.begin() + axis);
  rows.push_back(length);
  ValueId flat = QC_TRY(node.add(reshapeSpec(node.input(0), rows)));
  return reshapeSpec(QC_TRY(node.add({node.op(), {flat}, {{"axis", axis}}})), shape);
}

} // namespace

Result<Attributes> convolutionAttributes(NodeImport &node) {
  QC_TRY(readKernel(node));
  return QC_TRY(withAutoPad(node, {.attributes = node.attributesOf("Conv")})).attributes;
}

ImportRules layerRules() {
  return {
      {"AveragePool", 1, windowed},
      {"BatchNormalization", 5, batchNormalization},
      {"Conv", 2, conv},
      {"ConvTranspose", 2, convTranspose},
      {"Gemm", 2, gemm},
      {"GlobalAveragePool", 1, globalPool},
      {"GlobalMaxPool", 1, globalPool},
      {"LogSoftmax", 1, softmax},
      {"MaxPool", 1, maxPool},
      {"Softmax", 1, softmax},
  };
}

} // namespace qc::onnx
