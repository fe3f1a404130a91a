// Spells a FullyConnected or a Conv with MatMul, for a backend that has no other product.
#include "Passes.h"

#include "qc/Graph/Builder.h"
#include "qc/Tensor/Codes.h"

#include <numeric>

namespace qc {
namespace {

/// The axes in order, but for axis 1, which comes last.
Ints channelsLast(int rank) {
  Ints permutation(rank);
  std::iota(permutation.begin(), permutation.end(), 0);
  std::rotate(permutation.begin() + 1, permutation.begin() + 2, permutation.end());
  return permutation;
}

Ints channelsFirst(int rank) {
  Ints permutation(rank);
  std::iota(permutation.begin(), permutation.end(), 0);
  std::rotate(permutation.begin() + 1, permutation.end() - 1, permutation.end());
  return permutation;
}

/// Rows `first` to `first + count` of weights, flattened, as the columns of a matrix.
Result<Tensor> columnsOf(const Tensor &weights, int64_t first, int64_t count) {
  int64_t depth = weights.size() / weights.extents()[0];
  Type type(weights.kind(), {count, depth});
  if (weights.type().isQuantized()) {
    Quantization grid = weights.type().quantization();
    if (grid.axis) {
      Quantization each = Quantization::perAxis(grid.storage, 0, {}, {});
      for (int64_t row = first; row < first + count; ++row) {
        each.scales.push_back(grid.scales[row / grid.blockSize]);
        each.offsets.push_back(grid.offsets[row / grid.blockSize]);
      }
      grid = each;
    }
    type = Type(grid, type.shape());
  }
  Tensor rows(type);
  std::ranges::copy(weights.bytes().subspan(first * depth * sizeOf(type.kind()), type.byteSize()),
                    rows.mutableBytes().begin());
  return transposeConstant(rows, {1, 0});
}

class ConvLowering {
public:
  ConvLowering(Builder &builder, const NodeSpec &conv, const Shape &resultShape)
      : b_(builder), conv_(conv), input_(builder.type(conv.operands[0])), resultShape_(resultShape),
        kernel_(builder.constantOf(conv.operands[1])->extents()) {
    kernel_.erase(kernel_.begin(), kernel_.begin() + 2);
  }

  /// The sums, with their channels last.
  Result<ValueId> sums() {
    Ints permutation = channelsLast(input_.rank());
    Tensor weights = QC_TRY(transposeConstant(*b_.constantOf(conv_.operands[1]), permutation));
    ValueId x = move("Transpose", {padded()}, {{"perm", permutation}});
    int64_t groups = conv_.attributes.integer("group");
    int64_t inputs = weights.extents().back();
    int64_t outputs = weights.extents().front() / groups;
    ValueIds parts;
    for (int64_t group = 0; group < groups; ++group) {
      ValueId matrix = b_.constant(QC_TRY(columnsOf(weights, group * outputs, outputs)), "columns");
      parts.push_back(b_.matMul(patches(x, group * inputs, inputs), matrix));
    }
    return groups == 1 ? parts.front() : b_.concat(parts, input_.rank() - 1);
  }

private:
  ValueId move(const std::string &op, const ValueIds &operands, const Attributes &attributes) {
    if (input_.isQuantized())
      b_.quantized(input_.quantization());
    return b_.op(op, operands, attributes);
  }

  int64_t entry(const std::string &list, size_t axis, int64_t fallback) const {
    const Ints &values = conv_.attributes.integers(list);
    return values.empty() ? fallback : values[axis];
  }

  ValueId padded() {
    const std::string &mode = conv_.attributes.text("auto_pad");
    Ints pads(2 * static_cast<size_t>(input_.rank()));
    for (size_t axis = 0; axis < kernel_.size(); ++axis) {
      int64_t &before = pads[axis + 2] = entry("pads", axis, 0);
      int64_t &after = pads[input_.rank() + axis + 2] = entry("pads", kernel_.size() + axis, 0);
      if (mode == "NOTSET")
        continue;
      int64_t reach = (resultShape_[axis + 2].value() - 1) * entry("strides", axis, 1) +
                      (kernel_[axis] - 1) * entry("dilations", axis, 1) + 1;
      int64_t total = std::max<int64_t>(reach - input_.dim(axis + 2).value(), 0);
      before = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
      after = total - before;
    }
    return pads == Ints(pads.size()) ? conv_.operands[0]
                                     : move("Pad", {conv_.operands[0]}, {{"pads", pads}});
  }

  /// What each output reads of `count` channels, tap after tap.
  ValueId patches(ValueId x, int64_t firstChannel, int64_t count) {
    Extents strides = denseStrides(kernel_);
    ValueIds taps;
    for (int64_t tap = 0; tap < strides[0] * kernel_[0]; ++tap) {
      Shape starts = {0};
      Shape sizes = {resultShape_[0]};
      Ints steps = {1};
      for (size_t axis = 0; axis < kernel_.size(); ++axis) {
        starts.emplace_back(tap / strides[axis] % kernel_[axis] * entry("dilations", axis, 1));
        sizes.push_back(resultShape_[axis + 2]);
        steps.push_back(entry("strides", axis, 1));
      }
      starts.emplace_back(firstChannel);
      sizes.emplace_back(count);
      steps.push_back(1);
      taps.push_back(move("Slice", {x}, {{"starts", starts}, {"sizes", sizes}, {"steps", steps}}));
    }
    return taps.size() == 1 ? taps.front()
                            : move("Concat", taps, {{"axis", int64_t{input_.rank() - 1}}});
  }

  Builder &b_;
  const NodeSpec &conv_;
  Type input_;
  const Shape &resultShape_;
  Extents kernel_;
};

} // namespace

bool canBeLowered(const Graph &graph, const Node &node) {
  if ((!node.is("FullyConnected") && !node.is("Conv")) || !graph.constant(node.operands[1]))
    return false;
  if (node.is("FullyConnected"))
    return true;
  const Type &input = graph.type(node.operands[0]);
  const Type &weights = graph.type(node.operands[1]);
  bool variesAlongSums = (input.isQuantized() && input.quantization().axis) ||
                         (weights.isQuantized() && (weights.quantization().isBlocked ||
                                                    weights.quantization().axis.value_or(0) != 0));
  return !variesAlongSums && weights.elementCount() > 0 &&
         (node.attributes.text("auto_pad") == "NOTSET" ||
          isStatic(Shape(input.shape().begin() + 2, input.shape().end())));
}

Result<NodeSpec> lowerProduct(Graph &target, const NodeSpec &product, const Shape &resultShape) {
  Builder b(target);
  std::optional<ValueId> bias;
  if (product.operands.size() > 2) {
    bias = product.operands[2];
    if (target.constant(*bias) && target.type(*bias).isQuantized())
      bias = b.constant(dequantizeTensor(*target.constant(*bias)), "bias");
  }
  NodeSpec last;
  if (product.op == "Conv") {
    ValueId sums = QC_TRY(ConvLowering(b, product, resultShape).sums());
    last = {"Transpose",
            {bias ? b.add(sums, *bias) : sums},
            {{"perm", channelsFirst(static_cast<int>(resultShape.size()))}}};
  } else {
    Tensor matrix = QC_TRY(transposeConstant(*target.constant(product.operands[1]), {1, 0}));
    last = {"MatMul", {product.operands[0], b.constant(matrix, "columns")}};
    if (bias)
      last = {"Add", {b.node(last), *bias}};
  }
  QC_TRY(b.status());
  return last;
}

} // namespace qc
