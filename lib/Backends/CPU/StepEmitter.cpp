#include "StepEmitter.h"

#include "ExprEmitter.h"
#include "qc/Kernel/TileLoops.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/Module.h>

namespace qc::cpu {
namespace {

llvm::FunctionType *signatureOf(llvm::LLVMContext &context, StepEmitter::Returns returns) {
  llvm::IRBuilder<> types(context);
  if (returns == StepEmitter::Returns::Integer)
    return llvm::FunctionType::get(types.getInt64Ty(), {types.getPtrTy()}, false);
  return llvm::FunctionType::get(types.getVoidTy(),
                                 {types.getPtrTy(), types.getInt64Ty(), types.getInt64Ty()}, false);
}

} // namespace

StepEmitter::StepEmitter(ModuleState &state, const std::string &name, Returns returns)
    : StepEmitter(state, name, signatureOf(state.module.getContext(), returns)) {}

StepEmitter::StepEmitter(ModuleState &state, const std::string &name, llvm::FunctionType *signature)
    : IRBuilder(state.module.getContext()), state_(state), entry_(getContext()) {
  function_ =
      llvm::Function::Create(signature, llvm::Function::ExternalLinkage, name, state.module);
  function_->addFnAttr(llvm::Attribute::NoUnwind);
  // Otherwise a spilled vector may straddle cache lines, depending on where the stack happens to
  // be.
  if (!target().isScalar())
    function_->addFnAttr("frame-pointer", "all");
  function_->addFnAttr("tune-cpu", target().tunedFor());
  function_->addFnAttr("prefer-vector-width", std::to_string(target().vectorBits()));
  entry_.SetInsertPoint(llvm::BasicBlock::Create(getContext(), "", function_));
  SetInsertPoint(llvm::BasicBlock::Create(getContext(), "", function_));
  entry_.SetInsertPoint(entry_.CreateBr(GetInsertBlock()));
}

llvm::Type *StepEmitter::typeOf(ElemKind kind, int lanes) {
  llvm::Type *scalar = getIntNTy(kind == ElemKind::Bool ? 1 : 8 * sizeOf(kind));
  if (isFloat(kind))
    scalar = kind == ElemKind::Float32 ? getFloatTy() : getDoubleTy();
  return lanes == 1 ? scalar : llvm::FixedVectorType::get(scalar, lanes);
}

Value *StepEmitter::multiplyAdd(Value *position, int64_t factor, Value *start) {
  return CreateNSWAdd(CreateNSWMul(position, index(factor)), start);
}

Value *StepEmitter::partOf(const Dim &extent, Value *first, int64_t length) {
  if (isMultiple(extent, length))
    return index(length);
  return smaller(CreateNSWSub(size(extent), first), index(length));
}

Values StepEmitter::split(Value *position, const Shape &extents) {
  // A 32-bit processor divides 64-bit numbers in a slow function.
  bool isNarrow = target().platform().pointerBytes() == 4 &&
                  elementCount(extents).bounds().highest <= UINT32_MAX;
  llvm::Type *type = isNarrow ? getInt32Ty() : getInt64Ty();
  position = CreateTrunc(position, type);
  Values parts(extents.size());
  for (size_t axis = extents.size(); axis-- > 1;) {
    Value *extent = CreateTrunc(size(extents[axis]), type);
    parts[axis] = CreateZExt(CreateURem(position, extent), getInt64Ty());
    position = CreateUDiv(position, extent);
  }
  parts[0] = extents[0] == 1 ? index(0) : CreateZExt(position, getInt64Ty());
  return parts;
}

Value *StepEmitter::convert(Value *value, ElemKind from, ElemKind to) {
  auto sameLanes = [&](ElemKind kind) { return value->getType()->getWithNewType(typeOf(kind)); };
  Value *integer =
      CreateIntCast(value, sameLanes(isFloat(to) ? ElemKind::Int32 : to), isSigned(from));
  return isFloat(to) ? CreateSIToFP(integer, sameLanes(to)) : integer;
}

Value *StepEmitter::size(const Dim &dim) {
  if (dim.parts().form == Dim::Form::Symbol)
    return entry_.CreateLoad(getInt64Ty(), sizeAddress(dim));
  return ExprEmitter(*this, {}).emit(Expr::size(dim));
}

Value *StepEmitter::sizeAddress(const Dim &symbol) {
  if (const TileLoop *loop = state_.tileLoop)
    if (auto slot = std::ranges::find(loop->symbols, symbol); slot != loop->symbols.end())
      return entry_.CreateConstGEP1_64(getInt64Ty(), frameField(offsetof(QcFrame, scratch)),
                                       slot - loop->symbols.begin());
  return entry_.CreateConstGEP1_64(getInt64Ty(), frameField(offsetof(QcFrame, arena)),
                                   program().sizeSlot(symbol));
}

// Addresses are worked out in the entry block, where they serve every loop.
Value *StepEmitter::frameField(size_t offset) {
  return entry_.CreateLoad(getPtrTy(), entry_.CreateConstGEP1_64(getPtrTy(), function_->getArg(0),
                                                                 offset / sizeof(void *)));
}

Value *StepEmitter::bufferAddress(BufferId id) {
  const Buffer &buffer = program().buffer(id);
  if (const TileLoop *loop = state_.tileLoop; loop && loop->scratchOffsets.contains(id))
    return entry_.CreateConstGEP1_64(getInt8Ty(), frameField(offsetof(QcFrame, scratch)),
                                     loop->scratchOffsets.at(id));
  auto listed = [&](size_t field, const std::vector<BufferId> &ids) {
    uint64_t position = std::ranges::find(ids, id) - ids.begin();
    return entry_.CreateLoad(getPtrTy(),
                             entry_.CreateConstGEP1_64(getPtrTy(), frameField(field), position));
  };
  switch (buffer.role) {
  case BufferRole::Input:
    return listed(offsetof(QcFrame, inputs), program().inputs);
  case BufferRole::Output:
    return listed(offsetof(QcFrame, outputs), program().outputs);
  default:
    return entry_.CreateConstGEP1_64(getInt8Ty(), frameField(offsetof(QcFrame, arena)),
                                     state_.memory.offsets[indexOf(id)]);
  case BufferRole::Constant:
    break;
  }
  if (!state_.constantOffsets.contains(id))
    state_.constantOffsets[id] = state_.constants.add(*buffer.contents);
  return entry_.CreateConstGEP1_64(getInt8Ty(), frameField(offsetof(QcFrame, constants)),
                                   state_.constantOffsets[id]);
}

Value *StepEmitter::scratch(int64_t bytes) {
  int64_t start = scratchUsed_ + (state_.tileLoop ? state_.tileLoop->scratchBytes : 0);
  scratchUsed_ += roundUp(bytes, MemoryPlan::alignment);
  state_.scratchBytes = std::max(state_.scratchBytes,
                                 start + roundUp(bytes, MemoryPlan::alignment) + MemoryPlan::slack);
  return entry_.CreateConstGEP1_64(getInt8Ty(), frameField(offsetof(QcFrame, scratch)), start);
}

Value *StepEmitter::elementAddress(BufferId buffer, Value *offset) {
  return CreateGEP(getIntNTy(8 * sizeOf(program().buffer(buffer).kind)), bufferAddress(buffer),
                   offset);
}

Value *StepEmitter::addConstant(Tensor data) {
  return entry_.CreateConstGEP1_64(getInt8Ty(), frameField(offsetof(QcFrame, constants)),
                                   state_.constants.add(std::move(data)));
}

Value *StepEmitter::load(llvm::Type *type, Value *address) {
  return CreateAlignedLoad(type, address, llvm::Align(1));
}

Value *StepEmitter::loadConstant(llvm::Type *type, Value *address) {
  auto *loaded = llvm::cast<llvm::LoadInst>(load(type, address));
  loaded->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(getContext(), {}));
  return loaded;
}

Value *StepEmitter::loadEntry(Value *table, Value *position) {
  return loadConstant(getInt64Ty(), CreateGEP(getInt64Ty(), table, position));
}

void StepEmitter::prefetch(Value *address) {
  constexpr int toSecondLevel = 2;
  if (!target().isScalar())
    CreateIntrinsic(llvm::Intrinsic::prefetch, {getPtrTy()},
                    {address, getInt32(0), getInt32(toSecondLevel), getInt32(1)});
}

void StepEmitter::callShared(const std::string &name, const Values &arguments,
                             const std::function<void(StepEmitter &, const Values &)> &define) {
  if (!state_.module.getFunction(name)) {
    std::vector<llvm::Type *> types(arguments.size());
    std::ranges::transform(arguments, types.begin(), &Value::getType);
    StepEmitter callee(state_, name, llvm::FunctionType::get(getVoidTy(), types, false));
    callee.function_->setLinkage(llvm::Function::InternalLinkage);
    Values parameters;
    for (llvm::Argument &parameter : callee.function_->args())
      parameters.push_back(&parameter);
    define(callee, parameters);
    callee.CreateRetVoid();
  }
  CreateCall(state_.module.getFunction(name), arguments);
}

Value *StepEmitter::primitive(Primitive which, std::initializer_list<Value *> operands) {
  return emitPrimitive(*this, target(), which, operands);
}

Value *StepEmitter::addProduct(Value *sum, Value *a, Value *b) {
  if (program().allowsFusedMultiplyAdd && target().canUseFma())
    return CreateIntrinsic(llvm::Intrinsic::fma, {sum->getType()}, {a, b, sum});
  return CreateFAdd(sum, CreateFMul(a, b));
}

Value *StepEmitter::lanesOf(Value *vector, int first, int count) {
  if (count == 1)
    return CreateExtractElement(vector, first);
  return CreateShuffleVector(vector, llvm::createSequentialMask(first, count, 0));
}

Value *StepEmitter::joinLanes(const Values &vectors) {
  return vectors.size() == 1 ? vectors[0] : llvm::concatenateVectors(*this, vectors);
}

Values StepEmitter::loop(Value *first, Value *end, const Values &initial, const LoopBody &body) {
  llvm::BasicBlock *before = GetInsertBlock();
  llvm::BasicBlock *head = llvm::BasicBlock::Create(getContext(), "", function_);
  CreateBr(head);
  SetInsertPoint(head);
  auto carry = [&](Value *start) {
    llvm::PHINode *phi = CreatePHI(start->getType(), 2);
    phi->addIncoming(start, before);
    return phi;
  };
  auto isSmall = [](Value *bound) {
    auto *known = llvm::dyn_cast<llvm::ConstantInt>(bound);
    return known && known->getValue().isSignedIntN(32);
  };
  // Such a counter then takes one register.
  bool isNarrow = target().platform().pointerBytes() == 4 && isSmall(first) && isSmall(end);
  llvm::Type *counter = isNarrow ? getInt32Ty() : getInt64Ty();
  llvm::PHINode *position = carry(CreateTrunc(first, counter));
  Values carried(initial.size());
  std::ranges::transform(initial, carried.begin(), carry);

  Values results = body(CreateSExt(position, getInt64Ty()), carried);
  Value *next = CreateNSWAdd(position, llvm::ConstantInt::get(counter, 1));
  position->addIncoming(next, GetInsertBlock());
  for (size_t i = 0; i < carried.size(); ++i)
    llvm::cast<llvm::PHINode>(carried[i])->addIncoming(results[i], GetInsertBlock());
  llvm::BasicBlock *after = llvm::BasicBlock::Create(getContext(), "", function_);
  CreateCondBr(CreateICmpNE(next, CreateTrunc(end, counter)), head, after);
  SetInsertPoint(after);
  return results;
}

Values StepEmitter::loop(const Dim &count, const Values &initial, const LoopBody &body) {
  if (count == 1)
    return body(index(0), initial);
  return ifAtLeast(
      count, 1, [&] { return loop(index(0), size(count), initial, body); },
      [&] { return initial; });
}

void StepEmitter::loop(const Dim &count, const std::function<void(Value *)> &body) {
  loop(count, {}, [&](Value *position, const Values &) {
    body(position);
    return Values();
  });
}

Values StepEmitter::ifAtLeast(const Dim &dim, int64_t least, const Side &then,
                              const Side &otherwise) {
  if (DimRange bounds = dim.bounds(); bounds.lowest >= least || bounds.highest < least)
    return bounds.lowest >= least ? then() : otherwise();
  return ifElse(CreateICmpSGE(size(dim), index(least)), then, otherwise);
}

void StepEmitter::ifThen(Value *condition, const std::function<void()> &then) {
  ifElse(condition, [&] { return then(), Values(); }, [] { return Values(); });
}

Values StepEmitter::ifElse(Value *condition, const Side &then, const Side &otherwise) {
  std::array<llvm::BasicBlock *, 3> blocks{};
  for (llvm::BasicBlock *&block : blocks)
    block = llvm::BasicBlock::Create(getContext(), "", function_);
  CreateCondBr(condition, blocks[0], blocks[1]);
  std::array<Values, 2> results;
  for (size_t side = 0; side < results.size(); ++side) {
    SetInsertPoint(blocks[side]);
    results[side] = side == 0 ? then() : otherwise();
    blocks[side] = GetInsertBlock();
    CreateBr(blocks[2]);
  }
  SetInsertPoint(blocks[2]);
  Values merged;
  for (size_t i = 0; i < results[0].size(); ++i) {
    llvm::PHINode *phi = CreatePHI(results[0][i]->getType(), 2);
    phi->addIncoming(results[0][i], blocks[0]);
    phi->addIncoming(results[1][i], blocks[1]);
    merged.push_back(phi);
  }
  return merged;
}

void StepEmitter::loop(Value *first, Value *end, const std::function<void(Value *)> &body) {
  loop(first, end, {}, [&](Value *position, const Values &) {
    body(position);
    return Values();
  });
}

void StepEmitter::forEachTile(const std::function<void(Value *)> &body) {
  loop(firstTile(), endTile(), body);
}

Value *StepEmitter::blockStart(Value *position, int64_t length, const Dim &extent) {
  if (extent.bounds().highest <= length)
    return index(0);
  Value *start = CreateNSWMul(position, index(length));
  return isMultiple(extent, length) ? start : smaller(start, size(max(extent - length, 0)));
}

} // namespace qc::cpu
