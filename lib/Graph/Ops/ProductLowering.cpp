#include "Ops/ProductLowering.h"

#include "qc/Kernel/QuantizedMath.h"
#include "qc/Support/Arithmetic.h"
#include "qc/Tensor/Codes.h"

#include <cmath>

namespace qc {
namespace {

using enum ElemKind;

constexpr size_t biasOperand = 2;

bool hasOneOffset(const Quantization &quantization) {
  return std::ranges::adjacent_find(quantization.offsets, std::not_equal_to()) ==
         quantization.offsets.end();
}

float scaleOf(const Quantization &quantization, int64_t channel) {
  return quantization.scales[quantization.axis ? channel / quantization.blockSize : 0];
}

double largestDistance(ElemKind storage, int64_t offset) {
  return std::max(highestOf(storage) - offset, offset - lowestOf(storage));
}

Tensor withoutOffsets(const Tensor &codes) {
  std::vector<int32_t> centered = codes.toVector<int32_t>();
  forEachParameterRun(codes.type(), [&](int64_t first, int64_t count, int64_t pair) {
    for (int32_t &code : std::span(centered).subspan(first, count))
      code -= codes.type().quantization().offsets[pair];
  });
  return Tensor::of(codes.extents(), centered);
}

/// For each multiplier 2^-n, its n, if they all are such powers and within a shift's reach.
std::optional<std::vector<int64_t>> asShifts(const std::vector<float> &multipliers) {
  std::vector<int64_t> shifts;
  for (float multiplier : multipliers) {
    int exponent = 0;
    if (std::frexp(multiplier, &exponent) != 0.5F || exponent > 0 || exponent < -29)
      return std::nullopt;
    shifts.push_back(1 - exponent);
  }
  return shifts;
}

} // namespace

ProductLowering::ProductLowering(NodeLowering &node)
    : node_(node), channelAxis_(node.node().op->weightChannelAxis(node.operand(1).type)) {
  if (canUseIntegers()) {
    prepareIntegers();
    return;
  }
  contraction_ = {.input = {realBuffer(0)}, .weights = {realBuffer(1)}, .sumKind = Float32};
  sumRange_ = Range::full(Float32);
}

bool ProductLowering::canUseIntegers() const {
  const Type &input = node_.operand(0).type;
  const Type &weights = node_.operand(1).type;
  if (!input.isQuantized() || !weights.isQuantized() || input.quantization().axis ||
      input.kind() == Int32 || weights.kind() == Int32)
    return false;
  const Quantization &grid = weights.quantization();
  bool isConstant = node_.program().buffer(node_.operand(1).buffer).contents.has_value();
  return !grid.axis || (grid.axis == channelAxis_ && (isConstant || hasOneOffset(grid)));
}

BufferId ProductLowering::realBuffer(size_t position) {
  const Stored &operand = node_.operand(position);
  if (!operand.type.isQuantized())
    return operand.buffer;
  const Buffer &stored = node_.program().buffer(operand.buffer);
  if (stored.contents)
    return node_.program().addConstant(stored.name, dequantizeTensor(*stored.contents));
  BufferId real = node_.temporary("real", Float32, stored.extents);
  Exprs index = axesOver(stored.extents);
  node_.add({.extents = stored.extents, .stores = {{real, index, node_.read(position, index)}}});
  return real;
}

void ProductLowering::prepareIntegers() {
  const Stored &input = node_.operand(0);
  const Stored &weights = node_.operand(1);
  const Quantization &inputGrid = input.type.quantization();
  const Quantization &weightGrid = weights.type.quantization();
  contraction_.input = {input.buffer, {}, inputGrid.offsets[0]};
  if (hasOneOffset(weightGrid)) {
    contraction_.weights = {weights.buffer, {}, weightGrid.offsets[0]};
  } else {
    const Buffer &stored = node_.program().buffer(weights.buffer);
    contraction_.weights = {
        node_.program().addConstant(stored.name, withoutOffsets(*stored.contents))};
  }
  double bound = largestDistance(inputGrid.storage, inputGrid.offsets[0]) *
                 largestWeightSum(contraction_.weights.offset);
  sumRange_ = {-bound, bound};
  contraction_.sumKind = sumRange_.fits(Int32) ? Int32 : Int64;

  int64_t channels = channelAxis_ ? node_.extents(1)[*channelAxis_] : 1;
  for (int64_t channel = 0; channel < channels; ++channel)
    sumScales_.push_back(inputGrid.scales[0] * scaleOf(weightGrid, channel));
}

/// A bound on the sum of |weight - offset| over the products of one output.
double ProductLowering::largestWeightSum(int64_t offset) const {
  const Buffer &weights = node_.program().buffer(contraction_.weights.buffer);
  if (!weights.contents) {
    Dim count = node_.node().op->productsPerOutput(node_.operand(0).type, node_.operand(1).type);
    return largestDistance(weights.kind, offset) * static_cast<double>(count.value());
  }
  std::vector<int64_t> sums(channelAxis_ ? weights.extents[*channelAxis_] : 1);
  int64_t size = weights.contents->size();
  int64_t run = channelAxis_ ? weights.layout.strides[*channelAxis_] : size;
  visitKind(weights.kind, [&](auto zero) {
    auto codes = weights.contents->values<decltype(zero)>();
    for (int64_t first = 0, position = 0; first < size; first += run, ++position) {
      int64_t &sum = sums[position % sums.size()];
      for (auto code : codes.subspan(first, run))
        sum += std::abs(static_cast<int32_t>(code) - static_cast<int32_t>(offset));
    }
  });
  return static_cast<double>(std::ranges::max(sums));
}

bool ProductLowering::biasJoinsSum() const {
  const Type &bias = node_.operand(biasOperand).type;
  if (!bias.isQuantized() || bias.kind() != Int32 || !hasOneOffset(bias.quantization()) ||
      bias.quantization().offsets[0] != 0)
    return false;
  for (int64_t channel = 0; channel < bias.elementCount(); ++channel)
    if (scaleOf(bias.quantization(), channel) != sumScales_[channel % sumScales_.size()])
      return false;
  return true;
}

Store ProductLowering::integerEpilogue(const ProductIndexing &indexing, Expr sum) {
  bool hasRealBias = node_.operandCount() > biasOperand && !biasJoinsSum();
  if (node_.operandCount() > biasOperand && !hasRealBias) {
    Expr bias = node_.program().load(node_.operand(biasOperand).buffer, {indexing.bias});
    Expr wide = cast(Int64, sum) + cast(Int64, bias);
    sum = wide.range().fits(Int32) ? cast(Int32, sum) + bias : wide;
  }
  // Float64 holds such a sum exactly, and unlike int64 it converts in vector code.
  Expr rounded = sum.kind() == Int64 && sum.op() == ExprOp::Add && sum.range().fits(Int64)
                     ? cast(Float32, cast(Float64, sum.operand(0)) + cast(Float64, sum.operand(1)))
                     : cast(Float32, sum);
  Expr channel = channelAxis_ ? indexing.weights[*channelAxis_] : Expr();
  const Type &result = node_.result().type;
  if (hasRealBias || !result.isQuantized() || result.quantization().axis)
    return realEpilogue(indexing, rounded * node_.lookUp(sumScales_, channel), hasRealBias);

  std::vector<float> multipliers = sumScales_;
  for (float &multiplier : multipliers)
    multiplier /= result.quantization().scales[0];
  Expr offset = Expr::number(Int32, result.quantization().offsets[0]);
  std::optional<std::vector<int64_t>> shifts = asShifts(multipliers);
  Expr code =
      shifts ? shiftToCode(sum, node_.lookUp(*shifts, channel), offset, result.kind())
             : roundToCode(rounded * node_.lookUp(multipliers, channel), offset, result.kind());
  return {node_.result().buffer, indexing.result, code};
}

Store ProductLowering::realEpilogue(const ProductIndexing &indexing, const Expr &real,
                                    bool addsBias) {
  return node_.write(indexing.result,
                     addsBias ? real + node_.read(biasOperand, {indexing.bias}) : real);
}

void ProductLowering::add(const ProductIndexing &indexing) {
  Kernel kernel{.extents = indexing.extents};
  Expr sum = Expr::number(contraction_.sumKind, 0);
  if (product(indexing.reducedExtents) > 0 && product(node_.extents(0)) > 0) {
    contraction_.extents = indexing.reducedExtents;
    contraction_.input.index = indexing.input;
    contraction_.weights.index = indexing.weights;
    kernel.form = contraction_;
    sum = Expr::accumulator(contraction_.sumKind, sumRange_);
  }
  kernel.stores = {sumScales_.empty()
                       ? realEpilogue(indexing, sum, node_.operandCount() > biasOperand)
                       : integerEpilogue(indexing, sum)};
  node_.add(std::move(kernel));
}

} // namespace qc
