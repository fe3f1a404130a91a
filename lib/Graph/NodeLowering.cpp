#include "NodeLowering.h"

#include "qc/Kernel/Math.h"
#include "qc/Kernel/QuantizedMath.h"
#include "qc/Support/Arithmetic.h"
#include "qc/Tensor/Codes.h"

#include <bit>

namespace qc {
namespace {

/// Whether recode() maps every code of one type to a code of the other.
bool hasSameGrid(const Type &a, const Type &b) {
  if (!a.isQuantized() || a.quantization().axis || a.quantization().isFourBit)
    return false;
  return a.quantization().scales == b.quantization().scales &&
         sizeOf(a.kind()) == sizeOf(b.kind()) &&
         a.quantization().offsets[0] - lowestOf(a.kind()) ==
             b.quantization().offsets[0] - lowestOf(b.kind());
}

} // namespace

NodeLowering::NodeLowering(GraphLowering &graph, const Node &node, std::string description,
                           std::vector<Stored> operands, std::vector<Stored> results)
    : graph_(graph), node_(node), description_(std::move(description)),
      operands_(std::move(operands)), results_(std::move(results)), passesCodes_(canPassCodes()) {}

bool NodeLowering::canPassCodes() const {
  if (node_.op->rule != QuantRule::PassesThrough || !hasSameGrid(result().type, result().type))
    return false;
  return std::ranges::all_of(operands_, [&](const Stored &operand) {
    return !isFloat(operand.type.real().kind()) || hasSameGrid(operand.type, result().type);
  });
}

int64_t NodeLowering::fixed(const Dim &dim) {
  if (dim.isConstant())
    return dim.value();
  graph_.fail(
      unsupported(description_, " needs one size for ", quote(concat(dim)), ", not a range"));
  return std::clamp<int64_t>(dim.bounds().lowest, 1, INT16_MAX);
}

NodeLowering::Parameters NodeLowering::parametersAt(const Type &type, const Exprs &index) {
  const Quantization &quantization = type.quantization();
  Shape pairs = quantization.pairShape(type.shape());
  Exprs block = index;
  if (quantization.axis)
    block[*quantization.axis] = index[*quantization.axis] / quantization.blockSize;
  Expr pair = flattenIndex(broadcastIndex(block, pairs), pairs);
  std::vector<int64_t> offsets(quantization.offsets.begin(), quantization.offsets.end());
  return {lookUp(quantization.scales, pair), cast(ElemKind::Int32, lookUp(offsets, pair))};
}

Expr NodeLowering::read(size_t position, const Exprs &index) {
  const Stored &from = operands_[position];
  Expr stored = program().load(from.buffer, index);
  if (from.type.kind() == ElemKind::Float16)
    return fromHalfBits(stored);
  if (!from.type.isQuantized())
    return stored;
  if (passesCodes_)
    return recode(stored, from.type, result().type);
  auto [scale, offset] = parametersAt(from.type, index);
  return dequantize(stored, scale, offset);
}

Expr NodeLowering::readOr(size_t position, const Exprs &index, const Expr &outside) {
  return select(isInside(index, shape(position)),
                read(position, clampInside(index, shape(position))), outside);
}

Exprs NodeLowering::broadcast(const Exprs &index, const Shape &target, const Shape &shape) {
  for (size_t dim = 1; dim <= shape.size(); ++dim)
    if (const Dim &own = shape[shape.size() - dim]; own != 1)
      requireEqual(own, target[target.size() - dim]);
  return broadcastIndex(index, shape);
}

ElemKind NodeLowering::workingKind() const {
  ElemKind kind = passesCodes_ ? result().type.kind() : operands_[0].type.real().kind();
  return kind == ElemKind::Float16 ? ElemKind::Float32 : kind;
}

Expr NodeLowering::literal(float real) const {
  if (!passesCodes_)
    return cast(workingKind(), Expr::number(ElemKind::Float32, real));
  const Quantization &grid = result().type.quantization();
  return Expr::number(grid.storage,
                      quantizeValue(real, grid.scales[0], grid.offsets[0], grid.storage));
}

Store NodeLowering::write(const Exprs &index, const Expr &value, size_t position) {
  const auto &[buffer, type] = results_[position];
  if (type.kind() == ElemKind::Float16)
    return {buffer, index, toHalfBits(value)};
  if (passesCodes_ || !type.isQuantized())
    return {buffer, index, value};
  auto [scale, offset] = parametersAt(type, index);
  return {buffer, index, quantize(value, scale, offset, type.kind())};
}

Expr NodeLowering::lookUp(const std::vector<int64_t> &table, const Expr &position) {
  if (table.size() < 2)
    return Expr::index(table.empty() ? 0 : table[0]);
  // Evenly spaced entries become arithmetic, which keeps an index linear.
  int64_t step = saturatingAdd(table[1], saturatingMul(table[0], -1));
  auto uneven = std::ranges::adjacent_find(
      table, [&](int64_t a, int64_t b) { return saturatingAdd(a, step) != b; });
  if (uneven == table.end())
    return position * Expr::index(step) + Expr::index(table[0]);
  Tensor entries = Tensor::of({std::ssize(table)}, table);
  return program().load(program().addConstant("table", entries), {position});
}

Expr NodeLowering::lookUp(const std::vector<float> &table, const Expr &position) {
  auto differs = [](float a, float b) { return std::bit_cast<int>(a) != std::bit_cast<int>(b); };
  if (std::ranges::adjacent_find(table, differs) == table.end())
    return Expr::number(ElemKind::Float32, table.empty() ? 0 : table[0]);
  Tensor entries = Tensor::of({std::ssize(table)}, table);
  return program().load(program().addConstant("table", entries), {position});
}

BufferId NodeLowering::temporary(std::string_view purpose, ElemKind kind, Shape shape,
                                 BufferRole role) {
  return program().addBuffer(concat(program().buffer(result().buffer).name, "/", purpose), role,
                             kind, std::move(shape));
}

void NodeLowering::fill(const Expr &value, size_t position) {
  const Shape &domain = resultShape(position);
  add({.extents = domain, .stores = {write(axesOver(domain), value, position)}});
}

void NodeLowering::scatter(size_t position, const Exprs &index) {
  add({.extents = shape(position),
       .stores = {write(index, read(position, axesOver(shape(position))))}});
}

void NodeLowering::reduce(Shape extents, Reduction reduction,
                          const std::function<Store(const Expr &)> &epilogue) {
  ElemKind kind = reduction.term.kind();
  bool selects = reduction.combine == ExprOp::Min || reduction.combine == ExprOp::Max;
  Range range =
      selects ? reduction.term.range().merged(reduction.identity().range()) : Range::full(kind);
  if (product(capacityOf(reduction.extents)) == 0)
    add({.extents = std::move(extents), .stores = {epilogue(reduction.identity())}});
  else
    add({{}, std::move(extents), std::move(reduction), {epilogue(Expr::accumulator(kind, range))}});
}

void NodeLowering::require(const Expr &condition, std::string_view fault, const Shape &domain) {
  Expr holds = condition;
  if (!domain.empty() && condition != Expr::number(ElemKind::Bool, 1)) {
    BufferId verdict = temporary("check", ElemKind::Bool, {});
    reduce({}, {domain, ExprOp::Min, cast(ElemKind::Int32, condition), true},
           [&](const Expr &least) { return Store{verdict, {}, cast(ElemKind::Bool, least)}; });
    holds = program().load(verdict, {});
  }
  graph_.require(holds, concat(description_, ": ", fault));
}

void NodeLowering::requireEqual(const Dim &a, const Dim &b) {
  if (a != b)
    require(equal(a, b),
            concat("the sizes ", quote(concat(a)), " and ", quote(concat(b)), " differ"));
}

} // namespace qc
