// ONNX ops that read shapes, or keep every element and arrange them anew.
#include "Import/NodeImport.h"

#include "qc/Support/Limits.h"

namespace qc::onnx {
namespace {

NodeSpec sizesSpec(Shape values, bool isScalar) {
  return {"Sizes", {}, {{"values", std::move(values)}, {"scalar", int64_t{isScalar}}}};
}

Result<NodeSpec> shape(NodeImport &node) {
  const Shape &dims = node.shape(0);
  int64_t rank = std::ssize(dims);
  auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  int64_t start = bound(node.integer("start", 0));
  int64_t end = std::max(start, bound(node.integer("end", rank)));
  return sizesSpec({dims.begin() + start, dims.begin() + end}, false);
}

Result<NodeSpec> size(NodeImport &node) { return sizesSpec({elementCount(node.shape(0))}, true); }

Result<NodeSpec> constantOfShape(NodeImport &node) {
  Tensor value = node.find<Tensor>("value").value_or(Tensor::scalar(0.0F));
  if (value.size() != 1)
    return invalidInput("its value is ", value.type(), ", not one element");
  return NodeSpec{"Expand",
                  {node.addConstant(value.withType(Type(value.kind(), {})))},
                  {{"shape", QC_TRY(node.sizes(0))}}};
}

Result<NodeSpec> reshape(NodeImport &node) {
  const Shape &from = node.shape(0);
  Shape to = QC_TRY(node.sizes(1));
  bool keepsZeros = node.integer("allowzero", 0) != 0;
  for (size_t axis = 0; axis < to.size() && !keepsZeros; ++axis) {
    if (to[axis] == 0 && axis >= from.size())
      return invalidInput("shape ", toString(to), " copies an axis that ", toString(from),
                          " lacks");
    if (to[axis] == 0)
      to[axis] = from[axis];
  }
  if (auto open = std::ranges::find(to, Dim(-1)); open != to.end()) {
    Shape others = to;
    others.erase(others.begin() + (open - to.begin()));
    if (std::ranges::count(others, Dim(-1)) > 0)
      return invalidInput("shape ", toString(to), " has more than one -1");
    *open = remainingDim(from, others);
  }
  return reshapeSpec(node.input(0), to);
}

Result<NodeSpec> flatten(NodeImport &node) {
  std::span<const Dim> dims = node.shape(0);
  int64_t axis = node.integer("axis", 1);
  if (axis != std::ssize(dims))
    axis = QC_TRY(resolveAxis(axis, std::ssize(dims)));
  return reshapeSpec(node.input(0),
                     {elementCount(dims.first(axis)), elementCount(dims.subspan(axis))});
}

Result<NodeSpec> squeeze(NodeImport &node) {
  const Shape &from = node.shape(0);
  Ints axes = QC_TRY(resolveAxes(QC_TRY(node.list("axes", 13, 1)), std::ssize(from)));
  if (axes.empty() && !isStatic(from))
    return unsupported("with no axes, its rank depends on the free dimensions of ", toString(from),
                       "; give them sizes");
  Shape to;
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    bool isDropped = axes.empty() ? from[axis] == 1 : std::ranges::count(axes, axis) > 0;
    if (isDropped && !mayEqual(from[axis], 1))
      return invalidInput("axis ", axis, " of ", toString(from), " is not 1");
    if (!isDropped)
      to.push_back(from[axis]);
  }
  return reshapeSpec(node.input(0), to);
}

Result<NodeSpec> unsqueeze(NodeImport &node) {
  Shape to = node.shape(0);
  Ints axes = QC_TRY(node.list("axes", 13, 1));
  if (axes.size() > limits::maxRank)
    return unsupported("it adds ", axes.size(), " axes, past the limit of ", limits::maxRank);
  axes = QC_TRY(resolveAxes(axes, to.size() + axes.size()));
  std::ranges::sort(axes);
  for (int64_t axis : axes)
    to.insert(to.begin() + axis, 1);
  return reshapeSpec(node.input(0), to);
}

Result<NodeSpec> transpose(NodeImport &node) {
  Ints reversed = axisRange(0, node.type(0).rank());
  std::ranges::reverse(reversed);
  return NodeSpec{
      "Transpose", {node.input(0)}, {{"perm", node.find<Ints>("perm").value_or(reversed)}}};
}

Result<NodeSpec> concatenate(NodeImport &node) {
  int64_t axis = QC_TRY(resolveAxis(QC_TRY(node.require<int64_t>("axis")), node.type(0).rank()));
  return NodeSpec{"Concat", QC_TRY(node.inputs()), {{"axis", axis}}};
}

Result<NodeSpec> expand(NodeImport &node) {
  return NodeSpec{"Expand", {node.input(0)}, {{"shape", QC_TRY(node.sizes(1))}}};
}

Result<NodeSpec> tile(NodeImport &node) {
  const Shape &from = node.shape(0);
  Shape repeats = QC_TRY(node.sizes(1));
  if (isStatic(repeats))
    return NodeSpec{"Tile", {node.input(0)}, {{"repeats", extentsOf(repeats)}}};
  if (repeats.size() != from.size())
    return invalidInput("repeats ", toString(repeats), " do not fit ", toString(from));
  // A repeated axis gets a new one before it, along which it is broadcast.
  Shape spaced, spread, to;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (repeats[axis] != 1) {
      spaced.emplace_back(1);
      spread.push_back(repeats[axis]);
    }
    spaced.push_back(from[axis]);
    spread.push_back(from[axis]);
    to.push_back(from[axis] * repeats[axis]);
  }
  ValueId x = QC_TRY(node.add(reshapeSpec(node.input(0), spaced)));
  return reshapeSpec(QC_TRY(node.add({"Expand", {x}, {{"shape", spread}}})), to);
}

Result<NodeSpec> moveBlocks(NodeImport &node) {
  int64_t block = QC_TRY(node.require<int64_t>("blocksize"));
  bool isDepthFirst = QC_TRY(node.choice("mode", {"DCR", "CRD"})) == "DCR";
  const Shape &from = node.shape(0);
  if (from.size() != 4 || block < 1)
    return invalidInput("blocks of ", block, " cannot be moved in ", toString(from));
  Dim area = Dim(block) * block;
  Shape split;
  Ints order;
  Shape to;
  if (node.op() == "DepthToSpace") {
    Dim depth = floorDiv(from[1], area);
    split = isDepthFirst ? Shape{from[0], block, block, depth, from[2], from[3]}
                         : Shape{from[0], depth, block, block, from[2], from[3]};
    order = isDepthFirst ? Ints{0, 3, 4, 1, 5, 2} : Ints{0, 1, 4, 2, 5, 3};
    to = {from[0], depth, from[2] * block, from[3] * block};
  } else {
    split = {from[0], from[1], floorDiv(from[2], block), block, floorDiv(from[3], block), block};
    order = isDepthFirst ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4};
    to = {from[0], from[1] * area, split[2], split[4]};
  }
  ValueId blocks = QC_TRY(node.add(reshapeSpec(node.input(0), split)));
  return reshapeSpec(QC_TRY(node.add({"Transpose", {blocks}, {{"perm", order}}})), to);
}

} // namespace

ImportRules shapeRules() {
  return {
      {"Concat", 1, concatenate},
      {"ConstantOfShape", 1, constantOfShape},
      {"DepthToSpace", 1, moveBlocks},
      {"Expand", 2, expand},
      {"Flatten", 1, flatten},
      {"Reshape", 2, reshape},
      {"Shape", 1, shape, true},
      {"Size", 1, size, true},
      {"SpaceToDepth", 1, moveBlocks},
      {"Squeeze", 1, squeeze},
      {"Tile", 2, tile},
      {"Transpose", 1, transpose},
      {"Unsqueeze", 1, unsqueeze},
  };
}

} // namespace qc::onnx
