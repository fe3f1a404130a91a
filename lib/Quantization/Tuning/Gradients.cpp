#include "Tuning/Gradients.h"

#include "qc/Graph/Windows.h"
#include "qc/Support/Arithmetic.h"

#include <cmath>
#include <numeric>

namespace qc {
namespace {

/// Gives the gradient at one operand of a node from that at its result.
class Adjoint : public Builder {
public:
  /// `start` is where the operand of a Concat begins along the axis.
  Adjoint(Graph &graph, const Node &node, size_t position, const Dim &start, ValueId gradient)
      : Builder(graph), node_(node), position_(position), start_(start), g_(gradient),
        x_(node.operands[position]), shape_(type(x_).shape()) {}

  std::optional<ValueId> build() {
    using Rule = ValueId (Adjoint::*)();
    static const std::map<std::string, Rule> rules = {
        {"Add", &Adjoint::ofSum},
        {"Sub", &Adjoint::ofSum},
        {"Identity", &Adjoint::ofSum},
        {"Expand", &Adjoint::ofSum},
        {"Mul", &Adjoint::ofMul},
        {"Relu", &Adjoint::ofRelu},
        {"Where", &Adjoint::ofWhere},
        {"Reshape", &Adjoint::ofReshape},
        {"Transpose", &Adjoint::ofTranspose},
        {"Concat", &Adjoint::ofConcat},
        {"Conv", &Adjoint::ofConvolution},
        {"ConvTranspose", &Adjoint::ofConvolution},
        {"AveragePool", &Adjoint::ofAveragePool},
        {"MaxPool", &Adjoint::ofMaxPool},
        {"FullyConnected", &Adjoint::ofFullyConnected},
        {"MatMul", &Adjoint::ofMatMul},
        {"Softmax", &Adjoint::ofSoftmax},
        {"LogSoftmax", &Adjoint::ofSoftmax},
        {"ReduceSum", &Adjoint::ofReduction},
        {"ReduceMean", &Adjoint::ofReduction},
        {"ReduceMax", &Adjoint::ofReduction},
        {"ReduceMin", &Adjoint::ofReduction},
        {"ResizeLinear", &Adjoint::ofMover},
    };
    ValueId gradient = none();
    if (auto rule = rules.find(node_.op->name); rule != rules.end())
      gradient = (this->*rule->second)();
    else if (node_.op->rule == QuantRule::PassesThrough && node_.results.size() == 1)
      gradient = ofMover();
    else if (node_.op->rule == QuantRule::Computes && node_.results.size() == 1)
      gradient = bySlope();
    bool isMade = status() && gradient != none() &&
                  std::ranges::equal(type(gradient).shape(), shape_, mayEqual);
    return isMade ? std::optional(reshapedTo(gradient, shape_)) : std::nullopt;
  }

private:
  static ValueId none() { return ValueId{-1}; }
  ValueId operand(size_t position) const { return node_.operands[position]; }
  ValueId reshapedTo(ValueId value, const Shape &shape) {
    return type(value).shape() == shape ? value : reshape(value, shape);
  }
  ValueId whereElseZero(ValueId condition, ValueId value) {
    return op("Where", {condition, value, scalar(0)});
  }
  ValueId slice(ValueId value, Shape starts) {
    if (type(value).shape() == shape_)
      return value;
    return op(
        "Slice", {value},
        {{"starts", std::move(starts)}, {"sizes", shape_}, {"steps", Ints(shape_.size(), 1)}});
  }

  /// Sums over the axes along which the operand was broadcast.
  ValueId unbroadcast(ValueId gradient) {
    Shape wide = type(gradient).shape();
    int64_t added = std::ssize(wide) - std::ssize(shape_);
    Ints axes;
    for (int64_t axis = 0; axis < std::ssize(wide); ++axis)
      if (wide[axis] != 1 && (axis < added || shape_[axis - added] == 1))
        axes.push_back(axis);
    return reshapedTo(axes.empty() ? gradient : op("ReduceSum", {gradient}, {{"axes", axes}}),
                      shape_);
  }

  ValueId ofSum() { return unbroadcast(node_.is("Sub") && position_ == 1 ? op("Neg", {g_}) : g_); }
  ValueId ofMul() { return unbroadcast(mul(g_, operand(1 - position_))); }
  ValueId ofRelu() { return whereElseZero(op("Greater", {node_.result(), scalar(0)}), g_); }
  ValueId ofWhere() {
    return unbroadcast(whereElseZero(position_ == 1 ? operand(0) : op("Not", {operand(0)}), g_));
  }
  ValueId ofReshape() { return reshape(g_, shape_); }

  ValueId ofTranspose() {
    Ints inverse(shape_.size());
    for (size_t axis = 0; axis < inverse.size(); ++axis)
      inverse[node_.attributes.integers("perm")[axis]] = static_cast<int64_t>(axis);
    return transpose(g_, inverse);
  }

  ValueId ofConcat() {
    Shape starts(shape_.size());
    starts[node_.attributes.integer("axis")] = start_;
    return slice(g_, starts);
  }

  /// A convolution and a transposed one with the same weights are each other's adjoints.
  ValueId slideBack(ValueId weights, int64_t groups) {
    Extents extents = extentsOf(type(weights).shape());
    std::optional<Window> window =
        windowOf(node_.attributes, shape_, {extents.begin() + 2, extents.end()});
    if (!window || position_ != 0)
      return none();
    Attributes attributes = {{"strides", window->strides},
                             {"pads", window->pads},
                             {"dilations", window->dilations},
                             {"group", groups}};
    Ints spare = window->strides;
    for (int64_t &count : spare)
      --count;
    if (!node_.is("ConvTranspose"))
      attributes["output_padding"] = spare;
    return slice(
        op(node_.is("ConvTranspose") ? "Conv" : "ConvTranspose", {g_, weights}, attributes),
        Shape(shape_.size()));
  }

  ValueId ofConvolution() { return slideBack(operand(1), node_.attributes.integer("group")); }

  ValueId ofAveragePool() {
    if (!shape_[1].isConstant())
      return none();
    Extents extents = node_.attributes.integers("kernel_shape");
    float share = 1 / static_cast<float>(product(extents));
    extents.insert(extents.begin(), {shape_[1].value(), 1});
    return slideBack(constant(Tensor::of(extents, Floats(product(extents), share))), extents[0]);
  }

  ValueId ofFullyConnected() { return position_ == 0 ? matMul(g_, operand(1)) : none(); }

  ValueId ofMatMul() {
    ValueId other = operand(1 - position_);
    Ints swapped(type(other).rank());
    if (swapped.size() < 2 || shape_.size() < 2)
      return none();
    std::iota(swapped.begin(), swapped.end(), 0);
    std::swap(swapped.back(), swapped[swapped.size() - 2]);
    other = transpose(other, swapped);
    return unbroadcast(position_ == 0 ? matMul(g_, other) : matMul(other, g_));
  }

  ValueId ofSoftmax() {
    Attributes along = {{"axes", Ints{node_.attributes.integer("axis")}}};
    ValueId y = node_.result();
    if (node_.is("LogSoftmax"))
      return sub(g_, mul(op("Exp", {y}), op("ReduceSum", {g_}, along)));
    return mul(y, sub(g_, op("ReduceSum", {mul(g_, y)}, along)));
  }

  ValueId ofReduction() {
    Shape kept = shape_;
    Dim count = 1;
    for (int64_t axis : node_.attributes.integers("axes"))
      count = count * std::exchange(kept[axis], 1);
    ValueId gradient = reshapedTo(g_, kept);
    if (node_.is("ReduceMax") || node_.is("ReduceMin"))
      return whereElseZero(op("Equal", {x_, reshapedTo(node_.result(), kept)}), gradient);
    if (node_.is("ReduceMean"))
      gradient =
          div(gradient, op("Cast", {op("Sizes", {}, {{"values", Shape{count}}, {"scalar", 1}})},
                           {{"to", "float32"}}));
    return op("Expand", {gradient}, {{"shape", shape_}});
  }

  /// Adds each element of the gradient to one of `count` sums.
  ValueId scatter(ValueId positions, const Dim &count) {
    Shape flat = {elementCount(type(g_).shape())};
    ValueId zeros = op("Expand", {scalar(0)}, {{"shape", Shape{count}}});
    return op("ScatterElements", {zeros, reshape(positions, flat), reshape(g_, flat)},
              {{"reduction", "add"}});
  }

  ValueId ofMaxPool() {
    return reshape(scatter(op("MaxPoolIndices", {x_}, node_.attributes), elementCount(shape_)),
                   shape_);
  }

  /// Moving the elements' positions in their place shows where each came from. They count from 1,
  /// since padding is 0.
  ValueId ofMover() {
    Dim count = elementCount(shape_);
    ValueId positions = op("Range", {}, {{"count", Shape{count}}});
    ValueIds operands = node_.operands;
    operands[position_] = reshape(add(positions, constant(Tensor::scalar<int64_t>(1))), shape_);
    Attributes attributes = node_.attributes;
    attributes.erase("value");
    attributes.erase("extrapolation_value");
    ValueId sums = scatter(
        op(node_.is("ResizeLinear") ? "ResizeNearest" : node_.op->name, operands, attributes),
        count + 1);
    return reshape(
        op("Slice", {sums}, {{"starts", Shape{1}}, {"sizes", Shape{count}}, {"steps", Ints{1}}}),
        shape_);
  }

  bool isElementwise() const {
    Shape result = type(g_).shape();
    auto broadcasts = [](const Dim &from, const Dim &to) { return from == 1 || from == to; };
    return !node_.attributes.contains("axis") && !node_.attributes.contains("axes") &&
           shape_.size() <= result.size() &&
           std::equal(shape_.rbegin(), shape_.rend(), result.rbegin(), broadcasts);
  }

  /// A small step shows the slope of any element-wise op.
  ValueId bySlope() {
    if (!isElementwise())
      return none();
    ValueId step = add(mul(op("Abs", {x_}), scalar(0x1p-10F)), scalar(0x1p-14F));
    ValueIds operands = node_.operands;
    operands[position_] = add(x_, step);
    ValueId slope = div(sub(op(node_.op->name, operands, node_.attributes), node_.result()), step);
    return unbroadcast(
        whereElseZero(op("Less", {op("Abs", {slope}), scalar(HUGE_VALF)}), mul(g_, slope)));
  }

  const Node &node_;
  size_t position_;
  Dim start_;
  ValueId g_;
  ValueId x_;
  Shape shape_;
};

} // namespace

Gradients addGradients(Graph &graph, Gradients seeds, const ValueIds &wanted) {
  Gradients gradients = std::move(seeds);
  gradients.resize(graph.values().size());
  std::vector<bool> isNeeded(graph.values().size());
  for (ValueId value : wanted)
    isNeeded[indexOf(value)] = true;
  for (const Node &node : graph.nodes())
    if (graph.type(node.result()).kind() == ElemKind::Float32 &&
        std::ranges::any_of(node.operands, [&](ValueId id) { return isNeeded[indexOf(id)]; }))
      isNeeded[indexOf(node.result())] = true;

  for (size_t index = graph.nodes().size(); index-- > 0;) {
    const Node &node = graph.nodes()[index];
    std::optional<ValueId> ofResult = gradients[indexOf(node.result())];
    Dim start = 0;
    for (size_t position = 0; ofResult && position < node.operands.size(); ++position) {
      size_t operand = indexOf(node.operands[position]);
      std::optional<ValueId> part = isNeeded[operand]
                                        ? Adjoint(graph, node, position, start, *ofResult).build()
                                        : std::nullopt;
      if (part)
        gradients[operand] =
            gradients[operand] ? Builder(graph).add(*gradients[operand], *part) : *part;
      if (node.is("Concat"))
        start =
            start + graph.type(node.operands[position]).shape()[node.attributes.integer("axis")];
    }
  }
  return gradients;
}

} // namespace qc
