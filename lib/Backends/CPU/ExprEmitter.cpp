#include "ExprEmitter.h"

#include "Narrowing.h"

#include <llvm/Analysis/VectorUtils.h>

namespace qc::cpu {
namespace {

/// Up to here, one wide load and a shuffle beat loading the lanes one by one.
constexpr int64_t maxShuffledStride = 4;

ElemKind storedKind(ElemKind kind) { return kind == ElemKind::Bool ? ElemKind::UInt8 : kind; }

} // namespace

bool ExprEmitter::varies(const Expr &expr) const {
  return points_.lanes > 1 && (expr.usesAxis(points_.vectorAxis) || expr.usesAccumulator());
}

Value *ExprEmitter::emitScalar(const Expr &expr) {
  if (auto known = scalars_.find(expr); known != scalars_.end())
    return known->second;
  Value *value = emitNode(expr, 1);
  return scalars_[expr] = value;
}

Value *ExprEmitter::emit(const Expr &expr) {
  if (points_.lanes == 1)
    return emitScalar(expr);
  if (auto known = vectors_.find(expr); known != vectors_.end())
    return known->second;
  Value *value = varies(expr) ? emitNode(expr, points_.lanes)
                              : step_.CreateVectorSplat(points_.lanes, emitScalar(expr));
  return vectors_[expr] = value;
}

void ExprEmitter::pin(const Expr &expr) {
  int lanes = step_.target().lanes();
  if (expr.kind() != ElemKind::Float32 || points_.lanes % lanes != 0)
    return;
  Values registers;
  for (int first = 0; first < points_.lanes; first += lanes)
    registers.push_back(
        emitFence(step_, step_.target(), {{step_.lanesOf(emit(expr), first, lanes)}})[0]);
  vectors_[expr] = step_.joinLanes(registers);
}

Value *ExprEmitter::emitNode(const Expr &expr, int lanes) {
  switch (expr.op()) {
  case ExprOp::Constant:
    if (isFloat(expr.kind()))
      return llvm::ConstantFP::get(step_.typeOf(expr.kind()), expr.value().real);
    return llvm::ConstantInt::get(step_.typeOf(expr.kind()), expr.value().integer,
                                  isSigned(expr.kind()));
  case ExprOp::Size:
    return step_.size(expr.dim());
  case ExprOp::Axis: {
    Value *first = points_.axes[expr.axisPosition()];
    if (lanes == 1)
      return first;
    return step_.CreateAdd(
        step_.CreateVectorSplat(lanes, first),
        inLaneOrder(step_.CreateStepVector(step_.typeOf(ElemKind::Int64, lanes))));
  }
  case ExprOp::Accumulator:
    return points_.accumulator;
  case ExprOp::Load: {
    Value *stored = lanes == 1 ? emitLoad(expr, 1) : inLaneOrder(emitLoad(expr, lanes));
    return expr.kind() == ElemKind::Bool ? step_.CreateIsNotNull(stored) : stored;
  }
  default:
    if (std::optional<Narrowing> narrowing =
            lanes > 1 ? Narrowing::of(step_.target(), expr, lanes) : std::nullopt)
      return narrowing->emit(step_, emit(narrowing->source));
    Values operands;
    for (const Expr &operand : expr.operands())
      operands.push_back(lanes == 1 ? emitScalar(operand) : emit(operand));
    return emitOperation(step_, expr, operands);
  }
}

Value *ExprEmitter::inLaneOrder(Value *countingUp) {
  return points_.order.empty() ? countingUp : step_.CreateShuffleVector(countingUp, points_.order);
}

std::optional<int64_t> ExprEmitter::strideOf(BufferId buffer, const Exprs &index) const {
  return strideOf(step_.program().buffer(buffer).layout.offsetOf(index));
}

/// Splitting an axis, as into attention heads, keeps an aligned vector together if the parts are
/// whole vectors: its lanes share their quotient, and their remainders count up.
std::optional<int64_t> ExprEmitter::strideOf(const LinearIndex &position) const {
  int64_t stride = 0;
  for (const auto &[term, factor] : position.terms) {
    if (!term.usesAxis(points_.vectorAxis))
      continue;
    bool divides =
        (term.op() == ExprOp::Div || term.op() == ExprOp::Rem) && term.operand(1).isConstant();
    bool splitsAxis = divides && points_.isAligned && term.operand(0).op() == ExprOp::Axis &&
                      term.operand(1).value().integer % points_.lanes == 0;
    if (term.op() == ExprOp::Axis || (splitsAxis && term.op() == ExprOp::Rem))
      stride += factor;
    else if (!splitsAxis && !(divides && strideOf(LinearIndex(term.operand(0))) == 0))
      return std::nullopt;
  }
  return stride;
}

Value *ExprEmitter::address(BufferId buffer, const Exprs &index) {
  Expr offset = step_.program().buffer(buffer).layout.offsetOf(index).toExpr();
  return step_.elementAddress(buffer, emitScalar(offset));
}

Values ExprEmitter::laneAddresses(BufferId buffer, const Exprs &index) {
  const Buffer &target = step_.program().buffer(buffer);
  Values addresses;
  if (std::optional<int64_t> stride = strideOf(buffer, index)) {
    Value *first = address(buffer, index);
    for (int lane = 0; lane < points_.lanes; ++lane)
      addresses.push_back(step_.advance(first, lane * *stride * sizeOf(target.kind)));
    return addresses;
  }
  LinearIndex fixed = target.layout.offsetOf(index);
  LinearIndex moving;
  std::erase_if(fixed.terms, [&](const auto &term) {
    if (varies(term.first))
      moving.add(term.first, term.second);
    return varies(term.first);
  });
  Value *offsets = emit(moving.toExpr());
  addresses.resize(points_.lanes);
  for (int lane = 0; lane < points_.lanes; ++lane)
    addresses[points_.order.empty() ? lane : points_.order[lane]] = step_.elementAddress(
        buffer, step_.CreateAdd(emitScalar(fixed.toExpr()), step_.lanesOf(offsets, lane, 1)));
  return addresses;
}

Value *ExprEmitter::emitLoad(const Expr &load, int lanes) {
  BufferId buffer = load.buffer();
  auto read = [&](int count, Value *from) {
    llvm::Type *type = step_.typeOf(storedKind(load.kind()), count);
    bool isConstant = step_.program().buffer(buffer).role == BufferRole::Constant;
    return isConstant ? step_.loadConstant(type, from) : step_.load(type, from);
  };
  std::optional<int64_t> stride = lanes == 1 ? 1 : strideOf(buffer, load.operands());
  if (stride == 1)
    return read(lanes, address(buffer, load.operands()));
  if (stride == 0)
    return step_.CreateVectorSplat(lanes, read(1, address(buffer, load.operands())));
  if (stride > 1 && stride <= maxShuffledStride)
    return step_.CreateShuffleVector(
        read((lanes - 1) * *stride + 1, address(buffer, load.operands())),
        llvm::createStrideMask(0, *stride, lanes));
  Value *gathered = llvm::PoisonValue::get(step_.typeOf(storedKind(load.kind()), lanes));
  Values addresses = laneAddresses(buffer, load.operands());
  for (int lane = 0; lane < lanes; ++lane)
    gathered = step_.CreateInsertElement(gathered, read(1, addresses[lane]), lane);
  return gathered;
}

Value *ExprEmitter::emitForStore(const Store &store) {
  Value *value = emit(store.value);
  if (store.value.kind() == ElemKind::Bool)
    value = step_.CreateZExt(value, step_.typeOf(ElemKind::UInt8, points_.lanes));
  std::vector<int> lanes(points_.order.size());
  for (int lane = 0; lane < std::ssize(lanes); ++lane)
    lanes[points_.order[lane]] = lane;
  return lanes.empty() ? value : step_.CreateShuffleVector(value, lanes);
}

void ExprEmitter::emitStores(const std::vector<Store> &stores) {
  // A Sequence may read what it writes, so every load comes before the first store.
  for (const Store &store : stores) {
    emit(store.value);
    if (points_.lanes == 1)
      address(store.buffer, store.index);
  }
  for (const Store &store : stores) {
    Value *value = emitForStore(store);
    if (points_.lanes == 1 || strideOf(store.buffer, store.index) == 1) {
      step_.CreateAlignedStore(value, address(store.buffer, store.index), llvm::Align(1));
      continue;
    }
    Values addresses = laneAddresses(store.buffer, store.index);
    for (int lane = 0; lane < points_.lanes; ++lane)
      step_.CreateAlignedStore(step_.lanesOf(value, lane, 1), addresses[lane], llvm::Align(1));
  }
}

void emitStoresAt(StepEmitter &step, const std::vector<VectorPoints> &vectors,
                  const std::vector<Store> &stores) {

  constexpr int leastRegistersInStep = 6;
  int allLanes = 0;
  for (const VectorPoints &points : vectors)
    allLanes += points.lanes;
  int groups = std::max(allLanes / (leastRegistersInStep * step.target().lanes()), 1);
  Exprs values(stores.size());
  std::ranges::transform(stores, values.begin(), &Store::value);
  bool isLong = isLongChain(stores);
  for (auto next = vectors.begin(); next != vectors.end();) {
    std::vector<ExprEmitter> group;
    for (int lanes = 0; next != vectors.end() && lanes < (isLong ? allLanes / groups : 1); ++next) {
      group.emplace_back(step, *next);
      lanes += next->lanes;
    }
    forEachNode(values, [&](const Expr &node) {
      for (ExprEmitter &emitter : group)
        // LLVM would put each vector's chain back together, to save registers.
        if (node.usesAccumulator() && isLong && node.op() == ExprOp::Mul)
          emitter.pin(node);
        else if (node.usesAccumulator())
          emitter.emit(node);
    });
    for (ExprEmitter &emitter : group)
      emitter.emitStores(stores);
  }
}

// Each round swaps the blocks beside the diagonal, which are twice as large as the last round's.
Values transposed(StepEmitter &step, Values rows) {
  int count = static_cast<int>(rows.size());
  for (int size = 1; size < count; size *= 2) {
    std::array<std::vector<int>, 2> masks;
    for (int lane = 0; lane < count; ++lane) {
      masks[0].push_back((lane & size) == 0 ? lane : count + lane - size);
      masks[1].push_back(masks[0].back() + size);
    }
    for (int row = 0; row < count; ++row)
      if ((row & size) == 0)
        std::tie(rows[row], rows[row + size]) =
            std::pair(step.CreateShuffleVector(rows[row], rows[row + size], masks[0]),
                      step.CreateShuffleVector(rows[row], rows[row + size], masks[1]));
  }
  return rows;
}

} // namespace qc::cpu
