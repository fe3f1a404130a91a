#include "Product.h"

#include "DeviceClass.h"
#include "qc/Kernel/Edits.h"
#include "qc/Kernel/WeightMatrix.h"
#include "qc/Support/Arithmetic.h"

#include <cstring>
#include <numeric>

namespace qc::vulkan {
namespace {

/// What so many planes of signed bytes can stand for.
std::pair<int64_t, int64_t> reachOf(int planes) {
  int64_t ones = ((int64_t{1} << 8 * planes) - 1) / 255;
  return {INT8_MIN * ones, INT8_MAX * ones};
}

/// Codes become planes by having each byte's top bit turned over, but for a signed code's highest.
void describeCodes(Product::Operand &operand, ElemKind kind) {
  if (isFloat(kind))
    return;
  operand.planes = static_cast<int>(sizeOf(kind));
  operand.offset = operand.zero + reachOf(operand.planes).first - lowestOf(kind);
}

/// The fewest planes that hold the weights, with no offset if they can do without.
void describeConstant(Product::Operand &operand, const Range &codes) {
  int64_t lowest = static_cast<int64_t>(codes.lowest) - operand.zero;
  int64_t highest = static_cast<int64_t>(codes.highest) - operand.zero;
  while (highest - lowest >= int64_t{1} << 8 * operand.planes)
    ++operand.planes;
  auto [least, most] = reachOf(operand.planes);
  operand.offset = std::clamp<int64_t>(0, least - lowest, most - highest);
}

} // namespace

bool Product::serves(const Program &program, const Kernel &kernel) {
  const auto &contraction = std::get<Contraction>(kernel.form);
  // A padded depth is at most 4/3 of this. Its steps must fit one dispatch, and in an int32 the sum
  // of two planes' products must not wrap.
  int64_t mostTerms = contraction.sumKind == ElemKind::Int64 ? 2 * maxTrips : 8 * maxTrips;
  bool isDepthwise = contraction.extents.back() == 1 && !ContractionAxes(kernel).column;
  return contraction.blocks ||
         (!isDepthwise && product(capacityOf(contraction.extents)) <= mostTerms &&
          (contraction.sumKind == ElemKind::Float32 ||
           sizeOf(program.buffer(contraction.input.buffer).kind) <= 2));
}

Product::Product(Program &program, const Kernel &kernel) {
  const auto &contraction = std::get<Contraction>(kernel.form);
  ContractionAxes classes(kernel);
  sumKind = contraction.sumKind;
  channels = contraction.extents.back();
  taps = extentsOf({contraction.extents.begin(), contraction.extents.end() - 1});
  areWeightsPacked = program.buffer(contraction.weights.buffer).contents.has_value();

  Exprs axes(kernel.rank() + contraction.extents.size());
  rows = mergeAxes(kernel, classes.rows, RowAxis, axes);
  groups = mergeAxes(kernel, classes.groups, GroupAxis, axes);
  columns = classes.column ? kernel.extents[*classes.column] : 1;
  input = describe(program, kernel, contraction.input, axes);
  for (int dim = 0; dim < std::ssize(contraction.overhang); ++dim)
    if (contraction.overhang[dim] > 0 || contraction.input.index[dim].range().lowest < 0)
      input.checkedDims.push_back(dim);
  if (classes.column)
    axes[*classes.column] = Expr::axis(RowAxis, columns);
  if (!areWeightsPacked)
    weights = describe(program, kernel, contraction.weights, axes);
  if (classes.column)
    axes[*classes.column] = Expr::axis(ColumnAxis, columns);
  stores = withAxes({.stores = kernel.stores}, axes).stores;

  chooseRun(program);
  depth = product(taps) * ceilDiv(channels, run) * run;
  if (contraction.blocks) {
    blockSize = contraction.blocks->size;
    blockScales = program.addConstant("block scales", contraction.blocks->scales);
    Buffer &scales = program.buffer(blockScales);
    scales.layout = Layout::fixed(scales.shape, 0);
  }
  if (areWeightsPacked)
    packWeights(program, kernel);
}

Product::Operand Product::describe(const Program &program, const Kernel &kernel,
                                   const Contraction::Operand &operand, const Exprs &axes) const {
  Operand described{operand.buffer, substituteAxes(operand.index, axes), {}, {}, operand.offset};
  for (const Expr &position : operand.index) {
    Extents &moves = described.moves.emplace_back();
    for (int axis = kernel.rank(); axis <= kernel.rank() + std::ssize(taps); ++axis)
      moves.push_back(*LinearIndex(position).strideAlong(axis));
  }
  describeCodes(described, program.buffer(operand.buffer).kind);
  return described;
}

void Product::chooseRun(const Program &program) {
  run = unitBytes;
  for (const Operand *operand : {&input, &weights}) {
    if (operand == &weights && areWeightsPacked)
      continue;
    const Buffer &buffer = program.buffer(operand->buffer);
    LinearIndex start = buffer.layout.offsetOf(operand->index);
    run = std::gcd(std::gcd(run, unitBytes / sizeOf(buffer.kind)), start.constant);
    for (const auto &[term, stride] : start.terms)
      run = std::gcd(run, stride);
    for (size_t axis = 0; axis <= taps.size(); ++axis) {
      int64_t stride = 0;
      for (size_t dim = 0; dim < operand->moves.size(); ++dim)
        stride += operand->moves[dim][axis] * buffer.layout.strides[dim].value();
      run = axis < taps.size() ? std::gcd(run, stride) : stride == 1 ? run : 1;
    }
  }
  // With one tap, the last step is as long whatever the run.
  while (product(taps) > 1 && 3 * roundUp(channels.value(), run) > 4 * channels.value())
    run /= 2;
}

void Product::packWeights(Program &program, const Kernel &kernel) {
  const auto &contraction = std::get<Contraction>(kernel.form);
  ContractionAxes classes(kernel);
  WeightMatrix matrix(program, kernel, classes.groups, classes.column);
  weights.zero = contraction.weights.offset;
  if (!isFloat())
    describeConstant(weights, program.buffer(contraction.weights.buffer).range);
  int64_t size = isFloat() ? sizeof(float) : 1;
  int64_t units = ceilDiv(depth.value() * size, unitBytes);
  int64_t lineBytes = matrix.channels() * unitBytes;
  Tensor packed(Type(ElemKind::UInt8, {matrix.groups(), units, weights.planes, lineBytes}));
  std::byte *bytes = packed.mutableBytes().data();
  int64_t length = channels.value();
  int64_t gap = roundUp(length, run) - length;
  std::vector<int64_t> starts;
  for (int64_t group = 0; group < matrix.groups(); ++group)
    for (int64_t column = 0; column < matrix.channels(); ++column) {
      std::vector<int32_t> values = matrix.row(group, column);
      starts.push_back(-input.offset * std::accumulate(values.begin(), values.end(), int64_t{0}));
      std::byte *line = bytes + group * units * weights.planes * lineBytes + column * unitBytes;
      for (int64_t term = 0, at = 0, left = length; term < std::ssize(values); ++term) {
        std::byte *to = line + at / unitBytes * weights.planes * lineBytes + at % unitBytes;
        if (isFloat())
          std::memcpy(to, &values[term], size);
        else
          for (int64_t rest = values[term] + weights.offset, plane = 0; plane < weights.planes;
               ++plane, rest = (rest - INT8_MIN) >> 8)
            to[plane * lineBytes] = static_cast<std::byte>(rest);
        at += --left > 0 ? size : (gap + 1) * size;
        left = left > 0 ? left : length;
      }
    }
  weights.buffer = program.addConstant(program.buffer(contraction.weights.buffer).name, packed);

  // A shader makes up for the input's offset only where the weights' sums cannot be stored.
  if (input.offset == 0 || blockSize > 0)
    return;
  input.offset = 0;
  Extents shape = {matrix.groups(), matrix.channels()};
  BufferId table = program.addConstant(
      "starting sums", sumKind == ElemKind::Int64
                           ? Tensor::of(shape, starts)
                           : Tensor::of(shape, std::vector<int32_t>(starts.begin(), starts.end())));
  Expr sum = Expr::accumulator(sumKind, Range::full(sumKind)) +
             program.load(table, {Expr::axis(GroupAxis, groups), Expr::axis(ColumnAxis, columns)});
  for (Store &store : stores)
    store.value = substituteAccumulator(store.value, sum);
}

} // namespace qc::vulkan
