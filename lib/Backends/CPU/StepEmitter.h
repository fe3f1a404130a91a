// Builds the LLVM function of one step (QcStep::run): its loops, and its way to each buffer.
#pragma once

#include "Instructions.h"
#include "qc/Kernel/ConstantPool.h"
#include "qc/Kernel/Passes.h"

#include <llvm/IR/IRBuilder.h>

namespace qc::cpu {

using llvm::Value;
using Values = std::vector<Value *>;

/// What all the steps of a module share.
struct ModuleState {
  llvm::Module &module;
  const Target &target;
  const Program &program;
  const MemoryPlan &memory;
  ConstantPool &constants;
  int64_t constantBytes = 0; ///< Of the program, before any packing.
  std::map<BufferId, int64_t> constantOffsets;
  int64_t scratchBytes = 0; ///< The most that any step needs.
  /// The loop whose kernels are being emitted, if any.
  const TileLoop *tileLoop = nullptr;
};

/// What the runtime needs to know of an emitted step.
struct StepShape {
  Dim tileCount;
  double cycles;         ///< A rough estimate, which decides whether threads are worth waking.
  std::string algorithm; ///< For reports, as in "depthwise, 4x16 tiles".
};

inline bool isMultiple(const Dim &extent, int64_t factor) {
  return floorDiv(extent, factor) * factor == extent;
}

class StepEmitter : public llvm::IRBuilder<> {
public:
  enum class Returns { Nothing, Integer }; ///< As QcStep::run, or as QcStep::evaluate.
  StepEmitter(ModuleState &state, const std::string &name, Returns returns);

  const Target &target() const { return state_.target; }
  const Program &program() const { return state_.program; }
  int64_t constantBytes() const { return state_.constantBytes; }

  /// A scalar type for one lane. Bool is i1.
  llvm::Type *typeOf(ElemKind kind, int lanes = 1);
  Value *index(int64_t value) { return getInt64(value); }
  Value *size(const Dim &dim);
  /// Where a named size is kept.
  Value *sizeAddress(const Dim &symbol);
  /// By its offset in this process's QcFrame.
  Value *frameField(size_t offset);
  Value *pointerAt(Value *array, int position) {
    return CreateConstGEP1_32(getPtrTy(), array, position);
  }
  Value *onStack(llvm::Type *type) { return entry_.CreateAlloca(type); }
  /// New memory of the running thread, aligned to a cache line. It lasts for one call of the step,
  /// and may be read MemoryPlan::slack bytes past its end.
  Value *scratch(int64_t bytes);
  Value *smaller(Value *a, Value *b) { return CreateBinaryIntrinsic(llvm::Intrinsic::smin, a, b); }
  /// How much of `extent` a block of `length` covers, from `first` on. That is a multiple of it.
  Value *partOf(const Dim &extent, Value *first, int64_t length);
  Value *plus(Value *position, int64_t more) { return CreateNSWAdd(position, index(more)); }
  Value *times(Value *position, int64_t factor) { return CreateNSWMul(position, index(factor)); }
  Value *multiplyAdd(Value *position, int64_t factor, Value *start);

  /// The row-major index of `position`.
  Values split(Value *position, const Shape &extents);
  /// From an integer kind to another, or to a float kind.
  Value *convert(Value *value, ElemKind from, ElemKind to);

  Value *elementAddress(BufferId buffer, Value *offset);
  /// Adds read-only data, and gives its address.
  Value *addConstant(Tensor data);
  Value *advance(Value *address, Value *bytes) { return CreateGEP(getInt8Ty(), address, bytes); }
  Value *advance(Value *address, int64_t bytes) { return advance(address, index(bytes)); }
  /// These assume no alignment.
  Value *load(llvm::Type *type, Value *address);
  Value *loadConstant(llvm::Type *type, Value *address);
  /// From a constant table of int64.
  Value *loadEntry(Value *table, Value *position);
  /// Into the second-level cache. Any address will do.
  void prefetch(Value *address);

  /// Calls the module's function of this name, which `define` emits the first time. It has no
  /// frame.
  void callShared(const std::string &name, const Values &arguments,
                  const std::function<void(StepEmitter &, const Values &)> &define);

  Value *primitive(Primitive which, std::initializer_list<Value *> operands);
  /// sum + a * b, in one rounding where the program allows it.
  Value *addProduct(Value *sum, Value *a, Value *b);
  Value *lanesOf(Value *vector, int first, int count);
  Value *joinLanes(const Values &vectors);

  /// The body gets the values that the last round returned. With bounds, it runs at least once.
  using LoopBody = std::function<Values(Value *, const Values &)>;
  Values loop(Value *first, Value *end, const Values &initial, const LoopBody &body);
  Values loop(const Dim &count, const Values &initial, const LoopBody &body);
  void loop(const Dim &count, const std::function<void(Value *)> &body);
  void loop(Value *first, Value *end, const std::function<void(Value *)> &body);
  /// Emits only the side that can be taken, if that is known. Both sides give the same types.
  using Side = std::function<Values()>;
  Values ifAtLeast(const Dim &dim, int64_t least, const Side &then, const Side &otherwise);
  Values ifElse(Value *condition, const Side &then, const Side &otherwise);
  void ifThen(Value *condition, const std::function<void()> &then);
  /// The tiles that this call was asked for. There is at least one.
  Value *firstTile() const { return function_->getArg(1); }
  Value *endTile() const { return function_->getArg(2); }
  void forEachTile(const std::function<void(Value *)> &body);
  /// Where block `position` starts when blocks of `length` cover `extent`. The last block is moved
  /// back to overlap its neighbour, so that one piece of code serves every block with no masks.
  Value *blockStart(Value *position, int64_t length, const Dim &extent);

private:
  StepEmitter(ModuleState &state, const std::string &name, llvm::FunctionType *signature);
  Value *bufferAddress(BufferId id);

  ModuleState &state_;
  llvm::Function *function_;
  llvm::IRBuilder<> entry_;
  int64_t scratchUsed_ = 0;
};

} // namespace qc::cpu
