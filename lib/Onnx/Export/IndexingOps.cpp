// The ONNX nodes for ops that make, follow or find positions.
#include "Export/NodeExport.h"

#include <cmath>

namespace qc::onnx {
namespace {

Status range(NodeExport &e) {
  e.addInput("start", Tensor::scalar(int64_t{0}));
  std::string count = e.writer.addSizes(e.nameFor("count"), e.attributes().shape("count"));
  e.out.inputs.push_back(e.writer.add({"Squeeze", {count}}));
  e.addInput("delta", Tensor::scalar(int64_t{1}));
  return {};
}

Status scatter(NodeExport &e) {
  e.copyAttributes();
  const std::string &reduction = e.attributes().text("reduction");
  if (reduction == "none")
    e.out.attributes.erase("reduction");
  else
    e.writer.needOpset(reduction == "add" || reduction == "mul" ? 16 : 18);
  return {};
}

Status cumSum(NodeExport &e) {
  if (e.result().kind() == ElemKind::Float16)
    e.writer.needOpset(14);
  e.copyAttribute("exclusive");
  e.copyAttribute("reverse");
  e.addInput("axis", Tensor::scalar(e.attributes().integer("axis")));
  return {};
}

Status topK(NodeExport &e) {
  e.copyAttributes();
  e.addInput("k", e.attributes().shape("k"));
  return {};
}

Status nonZero(NodeExport &) { return {}; }

Status nonMaxSuppression(NodeExport &e) {
  e.copyAttribute("center_point_box");
  e.addInput("limit", Tensor::of({1}, Ints{e.attributes().integer("max_output_boxes_per_class")}));
  e.addInput("iou", Tensor::of({1}, Floats{e.attributes().real("iou_threshold")}));
  if (float threshold = e.attributes().real("score_threshold"); threshold != -INFINITY)
    e.addInput("score", Tensor::of({1}, Floats{threshold}));
  return {};
}

Status multinomial(NodeExport &e) {
  e.out.attributes["dtype"] = int64_t{dataTypeOf(e.result().kind())};
  return sameAttributes(e);
}

Status gridSample(NodeExport &e) {
  e.copyAttributes();
  e.writer.needOpset(e.result().rank() == 4 ? 16 : 20);
  if (const std::string &mode = e.attributes().text("mode");
      mode != "nearest" && e.writer.opset() < 20)
    e.out.attributes["mode"] = "bi" + mode;
  return {};
}

Status mod(NodeExport &e) {
  if (isFloat(e.result().real().kind()) && e.attributes().integer("fmod") == 0)
    e.writer.needOpset(28);
  return sameAttributes(e);
}

} // namespace

ExportRules indexingExportRules() {
  return {
      {"ArgMax", sameAttributes},
      {"ArgMin", sameAttributes},
      {"CumSum", cumSum},
      {"GatherElements", sameAttributes},
      {"GatherND", sameAttributes},
      {"GridSample", gridSample},
      {"IsNaN", sameAttributes},
      {"Mod", mod},
      {"Multinomial", multinomial},
      {"NonMaxSuppression", nonMaxSuppression},
      {"NonZero", nonZero},
      {"Range", range},
      {"ScatterElements", scatter},
      {"ScatterND", scatter},
      {"TopK", topK},
  };
}

} // namespace qc::onnx
