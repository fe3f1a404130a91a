#include "ProductView.h"

#include "ExprEmitter.h"

#include <bit>

namespace qc::cpu {
namespace {

int signedBitsOf(const Range &codes, int32_t offset) {
  double reach = std::max({codes.highest - offset, offset - codes.lowest - 1, 0.});
  return std::bit_width(static_cast<uint64_t>(reach)) + 1;
}

/// Where only the batch varies, the tiles still have to suit a large one.
int64_t typicalRows(const Shape &extents, const std::vector<int> &axes) {
  constexpr int64_t someRows = 24;
  Shape rows(extents.size(), 1);
  for (int axis : axes)
    rows[axis] = extents[axis];
  return std::max(product(typicalExtents(rows)), std::min(product(capacityOf(rows)), someRows));
}

} // namespace

ProductView::ProductView(const Target &target, const Program &program, const Kernel &kernel)
    : input(std::get<Contraction>(kernel.form).input),
      blocks(std::get<Contraction>(kernel.form).blocks), classes_(kernel),
      weights_(program, kernel, classes_.groups, classes_.column),
      terms_(extentsOf(kernel.reducedExtents())) {
  const auto &contraction = std::get<Contraction>(kernel.form);
  const Buffer &codes = program.buffer(input.buffer);
  OperandStrides strides(program, kernel, input);
  if (terms_.back() == 1)
    strides.reduced.back() = 1;
  // Zero times an infinite float is not zero.
  if (!weights_.isFloat() && !blocks)
    chooseJoining(target, kernel, strides);
  const auto &[axis, factor, term, shift, isOfGroups] = joining_;

  Kernel joined{.extents = kernel.extents};
  if (factor > 1)
    joined.extents[axis] = kernel.extents[axis].value() / factor;
  Exprs axes(kernel.rank() + terms_.size());
  rows = mergeAxes(joined, classes_.rows, RowAxis, axes);
  problem = {.rows = typicalRows(joined.extents, classes_.rows),
             .groups = mergeAxes(joined, classes_.groups, GroupAxis, axes).value(),
             .columns = weights_.channels() * factor,
             .input = codes.kind,
             .weightBits = weights_.isFloat()
                               ? 32
                               : signedBitsOf(program.buffer(contraction.weights.buffer).range,
                                              contraction.weights.offset),
             .isSumPastInt32 = contraction.sumKind == ElemKind::Int64,
             .hasBlocks = blocks.has_value(),
             .fusesFloats = program.allowsFusedMultiplyAdd && target.hasFma()};
  describeDepth(strides.reduced);
  // The border holds the offset.
  if (!weights_.isFloat())
    largestInput = std::max<int64_t>(std::max(-codes.range.lowest, codes.range.highest),
                                     std::abs(input.offset));

  Kernel epilogue{.stores = withoutBias(program, kernel)};
  Expr column = Expr::axis(ColumnAxis, problem.columns);
  axes[axis] = axes[axis] * factor;
  input.index = substituteAxes(input.index, axes);
  if (factor > 1)
    axes[axis] = axes[axis] + column / weights_.channels();
  if (classes_.column)
    axes[*classes_.column] = factor > 1 ? column % weights_.channels() : column;
  stores = withAxes(epilogue, axes).stores;

  if (classes_.groups.size() != 1 || problem.columns % target.lanes() != 0)
    return;
  std::vector<int> across = classes_.groups;
  if (classes_.column)
    across.push_back(*classes_.column);
  mergeAxes(kernel, across, ColumnAxis, axes);
  storesAcrossGroups = withAxes(epilogue, axes).stores;
  groupStride = strides.parallel[across[0]] * factor;
  problem.hasAdjacentGroups = isContiguous(program, {.stores = storesAcrossGroups}, ColumnAxis);
}

void ProductView::chooseJoining(const Target &target, const Kernel &kernel,
                                const OperandStrides &strides) {
  Joining joining{.isOfGroups = !classes_.groups.empty()};
  if (joining.isOfGroups ? classes_.groups.size() > 1 : classes_.rows.empty() || terms_.size() < 2)
    return;
  joining.axis = joining.isOfGroups ? classes_.groups[0] : classes_.rows.back();
  joining.term = terms_.size() - (joining.isOfGroups ? 1 : 2);
  int64_t stride = strides.reduced[joining.term];
  const Dim &extent = kernel.extents[joining.axis];
  if (!extent.isConstant() || stride <= 0 || strides.parallel[joining.axis] % stride != 0)
    return;
  joining.shift = strides.parallel[joining.axis] / stride;
  // Groups lie side by side, and windows gain only where they overlap.
  int64_t taps = terms_[joining.term];
  if (joining.isOfGroups ? joining.shift != taps : joining.shift <= 0 || joining.shift >= taps)
    return;
  for (int64_t factor = 2; factor * weights_.channels() <= target.lanes(); ++factor)
    if (extent.value() % factor == 0)
      joining.factor = factor;
  if (joining.factor > 1)
    joining_ = joining;
}

std::vector<Store> ProductView::withoutBias(const Program &program, const Kernel &kernel) {
  std::vector<int> axes = classes_.groups;
  if (classes_.column)
    axes.push_back(*classes_.column);
  auto offsetOf = [&](const Expr &load) {
    return program.buffer(load.buffer()).layout.offsetOf(load.operands());
  };
  std::vector<Store> rest = kernel.stores;
  std::optional<Expr> bias = takeBias(rest, [&](const Expr &load) {
    return load.op() == ExprOp::Load && program.buffer(load.buffer()).contents &&
           std::ranges::all_of(offsetOf(load).terms, [&](const auto &term) {
             return term.first.op() == ExprOp::Axis &&
                    std::ranges::count(axes, term.first.axisPosition()) != 0;
           });
  });
  if (!bias)
    return rest;
  LinearIndex offset = offsetOf(*bias);
  Extents extents;
  Extents strides;
  for (int axis : axes) {
    extents.push_back(kernel.extents[axis].value());
    strides.push_back(*offset.strideAlong(axis));
  }
  for (int64_t position : offsetsOver(extents, strides))
    bias_.push_back(
        program.buffer(bias->buffer()).contents->values<int32_t>()[offset.constant + position]);
  return rest;
}

/// Cuts it into the stretches that are contiguous in the input.
void ProductView::describeDepth(const Extents &strides) {
  if (blocks) {
    problem.depth = {ceilDiv(terms_[0], blocks->size), blocks->size, blocks->size};
    segmentOffsets = offsetsOver({problem.depth.segments}, {blocks->size});
    return;
  }
  Extents extents = terms_;
  extents[joining_.term] += (joining_.factor - 1) * joining_.shift;
  int64_t channels = extents.back();
  int64_t length = 1;
  while (!extents.empty() && (extents.back() == 1 || strides[extents.size() - 1] == length)) {
    length *= extents.back();
    extents.pop_back();
  }
  problem.depth = {product(extents), length, std::min(channels, length)};
  segmentOffsets = offsetsOver(extents, strides);
}

int64_t ProductView::originalGroup(int64_t group, int64_t column) const {
  return joining_.isOfGroups ? group * joining_.factor + column / weights_.channels() : group;
}

std::vector<int32_t> ProductView::weightsOf(int64_t group, int64_t column) const {
  std::vector<int32_t> own =
      weights_.row(originalGroup(group, column), column % weights_.channels());
  if (joining_.factor == 1)
    return own;
  int64_t gap = joining_.shift * product(std::span(terms_).subspan(joining_.term + 1));
  int64_t length = product(std::span(terms_).subspan(joining_.term));
  int64_t grown = length + (joining_.factor - 1) * gap;
  std::vector<int32_t> spread(own.size() / length * grown);
  for (int64_t part = 0; part * length < std::ssize(own); ++part)
    std::copy_n(&own[part * length], length,
                &spread[part * grown + column / weights_.channels() * gap]);
  return spread;
}

int32_t ProductView::biasOf(int64_t group, int64_t column) const {
  int64_t channels = weights_.channels();
  return bias_.empty() ? 0 : bias_[originalGroup(group, column) * channels + column % channels];
}

} // namespace qc::cpu
