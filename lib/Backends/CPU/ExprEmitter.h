// Prints scalar expressions as LLVM IR, for one vector of neighbouring points along one axis.
#pragma once

#include "StepEmitter.h"
#include "Stores.h"

#include <unordered_map>

namespace qc::cpu {

/// The points that one vector covers.
struct VectorPoints {
  Values axes; ///< The position of lane 0 along each axis.
  int vectorAxis = 0;
  int lanes = 1;
  Value *accumulator = nullptr;
  /// Whether lane 0 lies at a multiple of `lanes`.
  bool isAligned = false;
  /// Which of the points each lane holds, unless they count up.
  std::vector<int> order;
};

/// What does not change along the vector axis is computed as a scalar.
class ExprEmitter {
public:
  ExprEmitter(StepEmitter &step, VectorPoints points) : step_(step), points_(std::move(points)) {}

  /// With one value for each lane.
  Value *emit(const Expr &expr);
  /// LLVM keeps the instructions of pinned values in the order in which they were pinned.
  void pin(const Expr &expr);
  /// As memory holds it: with the points in order, and a bool as a byte.
  Value *emitForStore(const Store &store);
  void emitStores(const std::vector<Store> &stores);
  /// The address of the element at `index`, for lane 0.
  Value *address(BufferId buffer, const Exprs &index);

private:
  bool varies(const Expr &expr) const;
  Value *emitScalar(const Expr &expr);
  Value *emitNode(const Expr &expr, int lanes);
  Value *emitLoad(const Expr &load, int lanes);
  Value *inLaneOrder(Value *countingUp);
  Values laneAddresses(BufferId buffer, const Exprs &index);
  std::optional<int64_t> strideOf(BufferId buffer, const Exprs &index) const;
  std::optional<int64_t> strideOf(const LinearIndex &position) const;

  StepEmitter &step_;
  VectorPoints points_;
  std::unordered_map<Expr, Value *> scalars_;
  std::unordered_map<Expr, Value *> vectors_;
};

/// Does the stores at each of `vectors`. A long formula goes through a few of them in step, because
/// a processor looks too short a way ahead to overlap them by itself.
void emitStoresAt(StepEmitter &step, const std::vector<VectorPoints> &vectors,
                  const std::vector<Store> &stores);

/// One operation on operands that are already emitted. `expr` gives the kinds and ranges.
Value *emitOperation(StepEmitter &step, const Expr &expr, const Values &operands);

/// A square of vectors, turned over. Their number is a power of two.
Values transposed(StepEmitter &step, Values rows);

} // namespace qc::cpu
