#include "Ops/ProductLowering.h"

#include "qc/Kernel/QuantizedMath.h"
#include "qc/Support/Arithmetic.h"
#include "qc/Tensor/Codes.h"

#include <array>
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

/// Bare integers less an offset are codes with a scale of 1.
Type withUnitScale(const Type &type, Ints offsets, std::optional<int> axis) {
  offsets.resize(std::max<size_t>(offsets.size(), 1));
  Quantization grid{type.kind(),
                    std::vector<float>(offsets.size(), 1),
                    {},
                    offsets.size() > 1 ? axis : std::nullopt};
  for (int64_t offset : offsets)
    grid.offsets.push_back(std::clamp<int64_t>(offset, INT32_MIN, INT32_MAX));
  return {grid, type.shape()};
}

} // namespace

OpDef integerForm(const OpDef &op) {
  OpDef form = op;
  form.name += "Integer";
  form.summary = concat(op.name, " of integers less their offsets, summed exactly into int32");
  form.maxOperands = 2;
  form.attributes.insert(form.attributes.end(), {{"input_offset", 0}, {"weight_offsets", Ints()}});
  form.rule = QuantRule::Never;
  form.infer = [op](NodeSignature node) -> Result<Types> {
    std::array offsets = {Ints{node.attributes.integer("input_offset")},
                          node.attributes.integers("weight_offsets")};
    if (offsets[1].size() > 1 && !node.constants[1])
      return unsupported("only constant weights can have an offset for each channel");
    for (size_t i = 0; i < offsets.size(); ++i) {
      Type &operand = node.operands[i];
      if (!isInteger(operand.kind()) || sizeOf(operand.kind()) > 2)
        return invalidInput("it takes 8- and 16-bit integers, not ", operand.kind());
      QC_TRY(withUnitScale(operand, offsets[i], op.weightChannelAxis(operand)).verify());
      operand = Type(Float32, operand.shape());
    }
    return Types{Type(Int32, QC_TRY(op.infer(node))[0].shape())};
  };
  return form;
}

ProductLowering::ProductLowering(NodeLowering &node)
    : node_(node), input_(node.operand(0)), weights_(node.operand(1)),
      channelAxis_(node.node().op->weightChannelAxis(weights_.type)) {
  if (node.operandCount() > biasOperand)
    node.requireEqual(node.shape(biasOperand)[0], node.node().is("FullyConnected")
                                                      ? node.resultShape().back()
                                                      : node.resultShape()[1]);
  if (node.node().op->rule == QuantRule::Never) {
    input_.type = withUnitScale(input_.type, {node.attributes().integer("input_offset")}, {});
    weights_.type =
        withUnitScale(weights_.type, node.attributes().integers("weight_offsets"), channelAxis_);
  }
  if (canUseIntegers()) {
    prepareIntegers();
    return;
  }
  contraction_ = {.input = {realBuffer(0)}, .weights = {realBuffer(1)}, .sumKind = Float32};
  sumRange_ = Range::full(Float32);
}

bool ProductLowering::canUseIntegers() const {
  const Type &input = input_.type;
  const Type &weights = weights_.type;
  if (!input.isQuantized() || !weights.isQuantized() || input.quantization().axis ||
      input.kind() == Int32 || weights.kind() == Int32)
    return false;
  const Quantization &grid = weights.quantization();
  bool isConstant = node_.program().buffer(weights_.buffer).contents.has_value();
  if (grid.isBlocked)
    return isConstant && canUseBlocks();
  return !grid.axis || (grid.axis == channelAxis_ && (isConstant || hasOneOffset(grid)));
}

/// Blocks along the depth of a matrix of bytes.
bool ProductLowering::canUseBlocks() const {
  const Quantization &grid = weights_.type.quantization();
  return weights_.type.rank() == 2 && grid.axis != channelAxis_ &&
         sizeOf(input_.type.kind()) == 1 && sizeOf(grid.storage) == 1 &&
         grid.blockSize % Contraction::Blocks::sizeMultiple == 0 &&
         grid.blockSize <= Contraction::Blocks::maxSize;
}

BufferId ProductLowering::realBuffer(size_t position) {
  const Stored &operand = node_.operand(position);
  if (operand.type.kind() == Float32)
    return operand.buffer;
  const Buffer &stored = node_.program().buffer(operand.buffer);
  if (stored.contents)
    return node_.program().addConstant(
        stored.name, operand.type.isQuantized() ? dequantizeTensor(*stored.contents)
                                                : Tensor::of(stored.contents->extents(),
                                                             stored.contents->toVector<float>()));
  BufferId real = node_.temporary("real", Float32, stored.shape);
  Exprs index = axesOver(stored.shape);
  node_.add({.extents = stored.shape, .stores = {{real, index, node_.read(position, index)}}});
  return real;
}

void ProductLowering::prepareIntegers() {
  const Quantization &inputGrid = input_.type.quantization();
  const Quantization &weightGrid = weights_.type.quantization();
  contraction_.input = {input_.buffer, {}, inputGrid.offsets[0]};
  if (hasOneOffset(weightGrid)) {
    contraction_.weights = {weights_.buffer, {}, weightGrid.offsets[0]};
  } else {
    const Buffer &stored = node_.program().buffer(weights_.buffer);
    contraction_.weights = {node_.program().addConstant(
        stored.name, withoutOffsets(stored.contents->withType(weights_.type)))};
  }
  if (weightGrid.isBlocked) {
    prepareBlocks();
    return;
  }
  double bound = largestSum();
  sumRange_ = {-bound, bound};
  contraction_.sumKind = sumRange_.fits(Int32) ? Int32 : Int64;
  if (!sumRange_.fits(Int64))
    sumRange_ = Range::full(Int64);

  int64_t channels = weightGrid.axis ? weights_.type.dim(*weightGrid.axis).value() : 1;
  for (int64_t channel = 0; channel < channels; ++channel)
    sumScales_.push_back(inputGrid.scales[0] * scaleOf(weightGrid, channel));
}

void ProductLowering::prepareBlocks() {
  const Quantization &grid = weights_.type.quantization();
  Extents pairs = extentsOf(grid.pairShape(weights_.type.shape()));
  Extents strides = denseStrides(pairs);
  std::vector<float> scales;
  for (int64_t channel = 0; channel < pairs[*channelAxis_]; ++channel)
    for (int64_t block = 0; block < pairs[*grid.axis]; ++block)
      scales.push_back(input_.type.quantization().scales[0] *
                       grid.scales[channel * strides[*channelAxis_] + block * strides[*grid.axis]]);
  contraction_.blocks = {grid.blockSize,
                         Tensor::of({pairs[*channelAxis_], pairs[*grid.axis]}, scales)};
  contraction_.sumKind = Int32;
  sumRange_ = Range::full(Float32);
}

/// No output's sum is further from zero, whatever the input.
double ProductLowering::largestSum() const {
  const Buffer &weights = node_.program().buffer(contraction_.weights.buffer);
  int32_t offset = contraction_.weights.offset;
  ElemKind input = input_.type.quantization().storage;
  double reach = largestDistance(input, contraction_.input.offset);
  if (!weights.contents) {
    Dim count = node_.node().op->productsPerOutput(input_.type, weights_.type);
    return reach * largestDistance(weights.kind, offset) *
           static_cast<double>(count.bounds().highest);
  }
  struct Sums {
    int64_t signs = 0, magnitudes = 0;
  };
  std::vector<Sums> channels(channelAxis_ ? weights.shape[*channelAxis_].value() : 1);
  int64_t size = weights.contents->size();
  int64_t run = channelAxis_ ? weights.layout.strides[*channelAxis_].value() : size;
  visitKind(weights.kind, [&](auto zero) {
    auto codes = weights.contents->values<decltype(zero)>();
    for (int64_t first = 0, channel = 0; first < size; first += run) {
      Sums sums = channels[channel];
      for (auto code : codes.subspan(first, run)) {
        sums.signs += static_cast<int32_t>(code) - offset;
        sums.magnitudes += std::abs(static_cast<int32_t>(code) - offset);
      }
      channels[channel] = sums;
      channel = channel + 1 == std::ssize(channels) ? 0 : channel + 1;
    }
  });
  // The weights of one sign meet the inputs at one end, and the rest those at the other.
  double otherReach = static_cast<double>(highestOf(input) - lowestOf(input)) - reach;
  double largest = 0;
  for (auto [signs, magnitudes] : channels) {
    int64_t heavier = (magnitudes + std::abs(signs)) / 2;
    largest =
        std::max(largest, reach * heavier + std::max(otherReach, 0.) * (magnitudes - heavier));
  }
  return largest;
}

bool ProductLowering::biasJoinsSum() const {
  const Type &bias = node_.operand(biasOperand).type;
  if (!bias.isQuantized() || bias.kind() != Int32 || !hasOneOffset(bias.quantization()) ||
      bias.quantization().offsets[0] != 0)
    return false;
  for (int64_t channel = 0; channel < capacityOf(bias.shape())[0]; ++channel)
    if (scaleOf(bias.quantization(), channel) != sumScales_[channel % sumScales_.size()])
      return false;
  return true;
}

Store ProductLowering::integerEpilogue(const ProductIndexing &indexing, Expr sum) {
  if (node_.node().op->rule == QuantRule::Never)
    return node_.write(indexing.result, cast(Int32, sum));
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
  ElemKind kind = contraction_.blocks ? Float32 : contraction_.sumKind;
  Expr sum = Expr::number(kind, 0);
  if (product(capacityOf(indexing.reducedExtents)) > 0 && product(capacityOf(node_.shape(0))) > 0) {
    contraction_.extents = indexing.reducedExtents;
    contraction_.input.index = indexing.input;
    contraction_.weights.index = indexing.weights;
    contraction_.overhang = indexing.overhang;
    kernel.form = contraction_;
    sum = Expr::accumulator(kind, sumRange_);
  }
  kernel.stores = {sumScales_.empty()
                       ? realEpilogue(indexing, sum, node_.operandCount() > biasOperand)
                       : integerEpilogue(indexing, sum)};
  node_.add(std::move(kernel));
}

} // namespace qc
