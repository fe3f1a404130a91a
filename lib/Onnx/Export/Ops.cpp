#include "Export/Ops.h"

#include "Export/NodeExport.h"

#include <array>
#include <cmath>

namespace qc::onnx {
namespace {

Status windowed(NodeExport &e) {
  e.copyAttributes();
  if (e.attributes().contains("auto_pad"))
    e.out.attributes.erase(e.attributes().text("auto_pad") == "NOTSET" ? "auto_pad" : "pads");
  return {};
}

Status convolution(NodeExport &e) {
  Shape kernel(e.operand(1).shape().begin() + 2, e.operand(1).shape().end());
  if (isStatic(kernel))
    e.out.attributes["kernel_shape"] = extentsOf(kernel);
  return windowed(e);
}

/// Whether rounding the result's size up can add a window that starts in the padding at the end.
/// Such a window is dropped, which ONNX's shape rule knows from opset 22 on.
bool mayDropWindow(const NodeExport &e) {
  const Ints &kernel = e.attributes().integers("kernel_shape");
  auto at = [&](const std::string &name, size_t position, int64_t fallback) {
    const Ints &values = e.attributes().integers(name);
    return values.empty() ? fallback : values[position];
  };
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    int64_t stride = at("strides", axis, 1);
    Dim span = e.operand(0).dim(axis + 2) + at("pads", axis, 0) +
               at("pads", axis + kernel.size(), 0) - (kernel[axis] - 1) * at("dilations", axis, 1) -
               1;
    if (span.isConstant() && floorDiv(span + (stride - 1), stride) + 1 != e.result().dim(axis + 2))
      return true;
  }
  return false;
}

Status pool(NodeExport &e) {
  QC_TRY(windowed(e));
  const Ints &dilations = e.attributes().integers("dilations");
  if (dilations == Ints(dilations.size(), 1))
    e.out.attributes.erase("dilations");
  else if (e.node.is("AveragePool"))
    e.writer.needOpset(19);
  if (e.attributes().text("auto_pad") != "NOTSET")
    e.out.attributes.erase("ceil_mode");
  else if (e.attributes().integer("ceil_mode") && mayDropWindow(e))
    e.writer.needOpset(22);
  return {};
}

Status maxPoolIndices(NodeExport &e) {
  QC_TRY(pool(e));
  Names &names = e.writer.names();
  e.out.op = "MaxPool";
  e.out.outputs = {names.fresh(e.nameFor("values")), names.fresh(e.nameFor("indices"))};
  Operation last{"Identity", {e.out.outputs[1]}};
  e.writer.add(std::exchange(e.out, last));
  return {};
}

Status fullyConnected(NodeExport &e) {
  e.out.op = "Gemm";
  e.out.attributes["transB"] = int64_t{1};
  return {};
}

Status integerProduct(NodeExport &e) {
  if (e.node.is("ConvInteger"))
    QC_TRY(convolution(e));
  e.out.attributes.erase("input_offset");
  e.out.attributes.erase("weight_offsets");
  std::array offsets = {Ints{e.attributes().integer("input_offset")},
                        e.attributes().integers("weight_offsets")};
  for (int position = 0; position < 2; ++position) {
    if (sizeOf(e.operand(position).kind()) != 1)
      return unsupported("ONNX multiplies integers of 8 bits only");
    const Ints &values = offsets[position];
    Extents extents = values.size() > 1 ? Extents{std::ssize(values)} : Extents();
    e.addInput("zero_point", isSigned(e.operand(position).kind())
                                 ? Tensor::of<int8_t>(extents, {values.begin(), values.end()})
                                 : Tensor::of<uint8_t>(extents, {values.begin(), values.end()}));
  }
  return {};
}

Status normalization(NodeExport &e) {
  e.writer.needOpset(e.node.is("LayerNormalization") ? 17 : 23);
  return sameAttributes(e);
}

Status reduce(NodeExport &e) {
  const Ints &axes = e.attributes().integers("axes");
  bool isSpatial = std::ssize(axes) == e.operand(0).rank() - 2 && !axes.empty() && axes[0] == 2;
  if (axes.empty()) {
    e.out.op = "Identity";
  } else if (e.node.is("ReduceMean") && isSpatial && e.attributes().integer("keepdims") &&
             e.result().real().kind() == ElemKind::Float32) {
    e.out.op = "GlobalAveragePool";
  } else {
    e.copyAttribute("keepdims");
    if (e.node.is("ReduceSum") || e.writer.opset() >= 18)
      e.addInput("axes", shapeOf(axes));
    else
      e.copyAttribute("axes");
  }
  return {};
}

Status clip(NodeExport &e) {
  // A bound that is left out means the largest finite number, so infinities are written too.
  e.addScalar("min", e.attributes().real("min"));
  e.addScalar("max", e.attributes().real("max"));
  return {};
}

Status cast(NodeExport &e) {
  e.out.attributes["to"] = int64_t{dataTypeOf(e.result().kind())};
  return {};
}

Status sizes(NodeExport &e) {
  e.out.op = e.attributes().integer("scalar") ? "Squeeze" : "Identity";
  e.addInput("sizes", e.attributes().shape("values"));
  return {};
}

/// Free dimensions are spelled as 0 (the input's) or -1 (the rest) where that is possible.
Status reshape(NodeExport &e) {
  const Shape &from = e.operand(0).shape();
  const Shape &wanted = e.result().shape();
  Shape to = wanted;
  if (std::ranges::count(to, Dim(0)) > 0) {
    e.writer.needOpset(14);
    e.out.attributes["allowzero"] = int64_t{1};
    e.addInput("shape", to);
    return {};
  }
  for (size_t axis = 0; axis < std::min(from.size(), to.size()); ++axis)
    if (!to[axis].isConstant() && to[axis] == from[axis])
      to[axis] = 0;
  if (auto open = std::ranges::find_if_not(to, &Dim::isConstant); open != to.end()) {
    Shape others = wanted;
    others.erase(others.begin() + (open - to.begin()));
    if (std::all_of(open + 1, to.end(), std::mem_fn(&Dim::isConstant)) &&
        remainingDim(from, others) == *open)
      *open = -1;
  }
  e.addInput("shape", to);
  return {};
}

Status expand(NodeExport &e) {
  e.addInput("shape", e.attributes().shape("shape"));
  return {};
}

Status tile(NodeExport &e) {
  e.addInput("repeats", shapeOf(e.attributes().integers("repeats")));
  return {};
}

Status slice(NodeExport &e) {
  Shape starts, ends, axes, steps;
  for (int axis = 0; axis < e.result().rank(); ++axis) {
    const Dim &length = e.operand(0).dim(axis);
    const Dim &start = e.attributes().shape("starts")[axis];
    int64_t step = e.attributes().integers("steps")[axis];
    if (step == 1 && start == 0 && e.result().dim(axis) == length)
      continue;
    // Going down, the end may lie before the first element, which only a negative index can say.
    Dim end = start + e.result().dim(axis) * step;
    starts.push_back(start);
    ends.push_back(step > 0 ? end : end - length);
    axes.emplace_back(axis);
    steps.emplace_back(step);
  }
  if (axes.empty()) {
    e.out.op = "Identity";
    return {};
  }
  e.addInput("starts", starts);
  e.addInput("ends", ends);
  e.addInput("axes", axes);
  e.addInput("steps", steps);
  return {};
}

Status pad(NodeExport &e) {
  e.copyAttribute("mode");
  if (e.attributes().text("mode") == "wrap")
    e.writer.needOpset(19);
  e.addInput("pads", shapeOf(e.attributes().integers("pads")));
  if (float value = e.attributes().real("value"); value != 0 || std::signbit(value))
    e.addScalar("value", value);
  return {};
}

void resizeFilter(NodeExport &e) {
  for (const char *name : {"mode", "cubic_coeff_a", "exclude_outside"})
    e.copyAttribute(name);
  if (e.attributes().integer("antialias")) {
    e.writer.needOpset(18);
    e.copyAttribute("antialias");
  }
}

Shape resizeSizes(NodeExport &e) {
  if (e.attributes().text("keep_aspect_ratio_policy") == "stretch")
    return e.attributes().shape("sizes");
  e.writer.needOpset(18);
  e.copyAttribute("keep_aspect_ratio_policy");
  e.copyAttribute("axes");
  Shape sizes;
  for (int64_t axis : e.attributes().integers("axes"))
    sizes.push_back(e.attributes().shape("sizes")[axis]);
  return sizes;
}

Status resize(NodeExport &e) {
  bool isNearest = e.node.is("ResizeNearest");
  std::string coordinates = e.attributes().text("coordinate_transformation_mode");
  e.out.op = "Resize";
  e.out.attributes["mode"] = isNearest ? "nearest" : "linear";
  if (isNearest)
    e.copyAttribute("nearest_mode");
  if (e.node.is("ResizeFiltered"))
    resizeFilter(e);
  if (coordinates == "tf_half_pixel_for_nn") {
    if (!isNearest || e.attributes().text("nearest_mode") != "floor")
      return unsupported(
          "from opset 13 on, ONNX can spell tf_half_pixel_for_nn only where it picks "
          "the nearest element below");
    coordinates = "half_pixel"; // Half a pixel less, rounded half up.
    e.out.attributes["nearest_mode"] = "round_prefer_ceil";
  }
  if (coordinates == "half_pixel_symmetric")
    e.writer.needOpset(19);
  e.out.attributes["coordinate_transformation_mode"] = coordinates;

  if (coordinates != "tf_crop_and_resize") {
    e.skipInput();
  } else if (e.attributes().text("keep_aspect_ratio_policy") != "stretch") {
    return unsupported("a crop that keeps the aspect ratio cannot be written");
  } else {
    const Floats &roi = e.attributes().reals("roi");
    e.addInput("roi", Tensor::of({std::ssize(roi)}, roi));
    e.copyAttribute("extrapolation_value");
  }
  if (const Floats &scales = e.attributes().reals("scales"); !scales.empty()) {
    e.addInput("scales", Tensor::of({std::ssize(scales)}, scales));
  } else {
    e.skipInput();
    e.addInput("sizes", resizeSizes(e));
  }
  return {};
}

ExportRule findRule(std::string_view op) {
  static const ExportRules rules = {
      {"AveragePool", pool},
      {"BatchNormalization", sameAttributes},
      {"Cast", cast},
      {"Clip", clip},
      {"Concat", sameAttributes},
      {"Conv", convolution},
      {"ConvInteger", integerProduct},
      {"ConvTranspose", convolution},
      {"Expand", expand},
      {"FullyConnected", fullyConnected},
      {"Gather", sameAttributes},
      {"LayerNormalization", normalization},
      {"LogSoftmax", sameAttributes},
      {"MatMulInteger", integerProduct},
      {"MaxPool", pool},
      {"MaxPoolIndices", maxPoolIndices},
      {"Pad", pad},
      {"RMSNormalization", normalization},
      {"ReduceMax", reduce},
      {"ReduceMean", reduce},
      {"ReduceMin", reduce},
      {"ReduceProd", reduce},
      {"ReduceSum", reduce},
      {"Reshape", reshape},
      {"ResizeFiltered", resize},
      {"ResizeLinear", resize},
      {"ResizeNearest", resize},
      {"Sizes", sizes},
      {"Slice", slice},
      {"Softmax", sameAttributes},
      {"Tile", tile},
      {"Transpose", sameAttributes},
  };
  static const ExportRules indexing = indexingExportRules();
  const ExportRules &table = rules.contains(op) ? rules : indexing;
  return table.contains(op) ? table.at(op) : nullptr;
}

} // namespace

bool hasSpelling(std::string_view op) { return findRule(op) || opsetOfSameOp(op); }

Result<Operation> exportNode(ModelWriter &writer, const Graph &graph, const Node &node,
                             std::vector<std::string> inputs) {
  NodeExport exported{writer, graph, node, {node.op->name, std::move(inputs)}};
  if (ExportRule rule = findRule(node.op->name)) {
    QC_TRY(rule(exported));
  } else if (std::optional<int> opset = opsetOfSameOp(node.op->name)) {
    writer.needOpset(*opset);
    ElemKind kind = exported.result().real().kind();
    if (isInteger(kind) && (sizeOf(kind) < 4 || node.is("Relu")))
      writer.needOpset(14);
    exported.copyAttributes();
  } else {
    return unsupported("it has no spelling in ONNX");
  }
  return std::move(exported.out);
}

} // namespace qc::onnx
