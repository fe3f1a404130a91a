#include "NodeLowering.h"

#include "qc/Kernel/QuantizedMath.h"
#include "qc/Support/Arithmetic.h"
#include "qc/Tensor/Codes.h"

#include <bit>

namespace qc {
namespace {

/// Whether recode() maps every code of one type to a code of the other.
bool hasSameGrid(const Type &a, const Type &b) {
  if (!a.isQuantized() || a.quantization().axis)
    return false;
  return a.quantization().scales == b.quantization().scales &&
         sizeOf(a.kind()) == sizeOf(b.kind()) &&
         a.quantization().offsets[0] - lowestOf(a.kind()) ==
             b.quantization().offsets[0] - lowestOf(b.kind());
}

} // namespace

Expr recode(const Expr &code, const Type &from, const Type &to) {
  if (from.kind() == to.kind())
    return code;
  return cast(to.kind(),
              cast(ElemKind::Int32, code) + (lowestOf(to.kind()) - lowestOf(from.kind())));
}

NodeLowering::NodeLowering(Program &program, const Node &node, std::vector<Stored> operands,
                           Stored result)
    : program_(program), node_(node), operands_(std::move(operands)), result_(std::move(result)),
      passesCodes_(canPassCodes()) {}

bool NodeLowering::canPassCodes() const {
  if (node_.op->rule != QuantRule::PassesThrough || !hasSameGrid(result_.type, result_.type))
    return false;
  return std::ranges::all_of(operands_, [&](const Stored &operand) {
    return !isFloat(operand.type.real().kind()) || hasSameGrid(operand.type, result_.type);
  });
}

NodeLowering::Parameters NodeLowering::parametersAt(const Quantization &quantization,
                                                    const Exprs &index) {
  Expr pair = quantization.axis ? index[*quantization.axis] / quantization.blockSize : Expr();
  std::vector<int64_t> offsets(quantization.offsets.begin(), quantization.offsets.end());
  return {lookUp(quantization.scales, pair), cast(ElemKind::Int32, lookUp(offsets, pair))};
}

Expr NodeLowering::read(size_t position, const Exprs &index) {
  const Stored &from = operands_[position];
  Expr stored = program_.load(from.buffer, index);
  if (!from.type.isQuantized())
    return stored;
  if (passesCodes_)
    return recode(stored, from.type, result_.type);
  auto [scale, offset] = parametersAt(from.type.quantization(), index);
  return dequantize(stored, scale, offset);
}

Expr NodeLowering::readOr(size_t position, const Exprs &index, const Expr &outside) {
  Extents bounds = extents(position);
  return select(isInside(index, bounds), read(position, clampInside(index, bounds)), outside);
}

ElemKind NodeLowering::workingKind() const {
  return passesCodes_ ? result_.type.kind() : operands_[0].type.real().kind();
}

Expr NodeLowering::literal(float real) const {
  if (!passesCodes_)
    return cast(workingKind(), Expr::number(ElemKind::Float32, real));
  const Quantization &grid = result_.type.quantization();
  return Expr::number(grid.storage,
                      quantizeValue(real, grid.scales[0], grid.offsets[0], grid.storage));
}

Store NodeLowering::write(const Exprs &index, const Expr &value) {
  if (passesCodes_ || !result_.type.isQuantized())
    return {result_.buffer, index, value};
  auto [scale, offset] = parametersAt(result_.type.quantization(), index);
  return {result_.buffer, index, quantize(value, scale, offset, result_.type.kind())};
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
  return program_.load(program_.addConstant("table", entries), {position});
}

Expr NodeLowering::lookUp(const std::vector<float> &table, const Expr &position) {
  auto differs = [](float a, float b) { return std::bit_cast<int>(a) != std::bit_cast<int>(b); };
  if (std::ranges::adjacent_find(table, differs) == table.end())
    return Expr::number(ElemKind::Float32, table.empty() ? 0 : table[0]);
  Tensor entries = Tensor::of({std::ssize(table)}, table);
  return program_.load(program_.addConstant("table", entries), {position});
}

BufferId NodeLowering::temporary(std::string_view purpose, ElemKind kind, Extents extents) {
  return program_.addBuffer(concat(program_.buffer(result_.buffer).name, "/", purpose),
                            BufferRole::Temporary, kind, std::move(extents));
}

void NodeLowering::fill(const Expr &value) {
  add({.extents = resultExtents(), .stores = {write(resultAxes(), value)}});
}

void NodeLowering::scatter(size_t position, const Exprs &index) {
  Extents domain = extents(position);
  add({.extents = domain, .stores = {write(index, read(position, axesOver(domain)))}});
}

void NodeLowering::reduce(Extents extents, Reduction reduction,
                          const std::function<Store(const Expr &)> &epilogue) {
  ElemKind kind = reduction.term.kind();
  bool selects = reduction.combine == ExprOp::Min || reduction.combine == ExprOp::Max;
  Range range =
      selects ? reduction.term.range().merged(reduction.identity().range()) : Range::full(kind);
  if (product(reduction.extents) == 0)
    add({.extents = std::move(extents), .stores = {epilogue(reduction.identity())}});
  else
    add({{}, std::move(extents), std::move(reduction), {epilogue(Expr::accumulator(kind, range))}});
}

void NodeLowering::add(Kernel kernel) {
  if (product(kernel.extents) == 0)
    return;
  for (const Store &store : kernel.stores) {
    Buffer &target = program_.buffer(store.buffer);
    bool isFirstWriter = written_.insert(store.buffer).second;
    target.range = isFirstWriter ? store.value.range() : target.range.merged(store.value.range());
    kernel.name = target.name;
  }
  program_.kernels.push_back(std::move(kernel));
}

} // namespace qc
