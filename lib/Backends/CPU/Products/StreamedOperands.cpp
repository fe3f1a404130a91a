#include "StreamedOperands.h"

#include <llvm/Analysis/VectorUtils.h>

namespace qc::cpu {
namespace {

using enum ElemKind;
using enum StreamedView::Axis;

/// With shorter runs, widening the sums would cost what words save.
constexpr int64_t leastStepsPerRun = 16;

/// The furthest that an operand's codes lie from its offset.
int64_t reachOf(const Program &program, const Contraction::Operand &operand) {
  ElemKind kind = program.buffer(operand.buffer).kind;
  return std::max(highestOf(kind) - operand.offset, operand.offset - lowestOf(kind));
}

int64_t safeStepsOfWords(const Program &program, const Contraction &contraction) {
  return INT32_MAX / reachOf(program, contraction.input) / reachOf(program, contraction.weights) /
         2;
}

/// Integers too wide for words meet in float64, which holds their sums exactly.
ElemKind workingKindOf(const StepEmitter &step, const Contraction &contraction, bool hasPanels) {
  if (contraction.sumKind == Float32)
    return Float32;
  auto bothFit = [&](ElemKind kind, bool isCentered) {
    return std::ranges::all_of(
        std::array{&contraction.input, &contraction.weights}, [&](const auto *operand) {
          Range codes = Range::full(step.program().buffer(operand->buffer).kind);
          double offset = operand->offset;
          return isCentered ? Range{codes.lowest - offset, codes.highest - offset}.fits(kind)
                            : sizeOf(step.program().buffer(operand->buffer).kind) == sizeOf(kind) &&
                                  codes.lowest <= offset && offset <= codes.highest;
        });
  };
  bool hasDots = hasInstruction(step.target(), Primitive::DotBytes) ||
                 hasInstruction(step.target(), Primitive::DotSignedBytes);
  if (hasPanels && hasDots && contraction.sumKind == Int32 && bothFit(Int8, false))
    return Int8;
  bool holdsRuns = contraction.sumKind == Int32 ||
                   safeStepsOfWords(step.program(), contraction) >= leastStepsPerRun;
  return holdsRuns && bothFit(Int16, true) ? Int16 : Float64;
}

} // namespace

StreamedView::StreamedView(const Program &program, const Kernel &kernel)
    : contraction(std::get<Contraction>(kernel.form)), depth(contraction.extents[0]) {
  ContractionAxes classes(kernel);
  Exprs axes(kernel.rank());
  rows = mergeAxes(kernel, classes.rows, RowAxis, axes);
  groups = mergeAxes(kernel, classes.groups, GroupAxis, axes);
  columns = mergeAxes(kernel, {*classes.column}, ColumnAxis, axes);
  stores = withAxes(kernel, axes).stores;
  axes.push_back(Expr::axis(DepthAxis, depth));
  for (Contraction::Operand *operand : {&contraction.input, &contraction.weights})
    operand->index = substituteAxes(operand->index, axes);
  const Contraction::Operand &weights = contraction.weights;
  hasColumnsLast =
      program.buffer(weights.buffer).layout.offsetOf(weights.index).strideAlong(ColumnAxis) == 1;
}

StreamedOperands::StreamedOperands(StepEmitter &step, const StreamedView &view, bool hasPanels)
    : step_(step), view_(view), input_(view.contraction.input), weights_(view.contraction.weights),
      hasPanels_(hasPanels), kind_(workingKindOf(step, view.contraction, hasPanels)) {}

std::optional<int64_t> StreamedOperands::stepsPerRun() const {
  if (kind_ != Int16 || view_.contraction.sumKind == Int32)
    return std::nullopt;
  return safeStepsOfWords(step_.program(), view_.contraction);
}

// A register of zeros follows the row. Where there are bytes, the row's own term lies there last.
int64_t StreamedOperands::rowBytes() const {
  return (ceilDiv(steps().bounds().highest, lanes()) + 1) * vectorBytes();
}

ElemKind StreamedOperands::storedKind(const Operand &operand) const {
  return step_.program().buffer(operand.buffer).kind;
}

ElemKind StreamedOperands::byteKind(const Operand &operand) const {
  return &operand == &input_ && !hasInstruction(step_.target(), Primitive::DotSignedBytes) ? UInt8
                                                                                           : Int8;
}

int32_t StreamedOperands::byteOffset(const Operand &operand) const {
  return static_cast<int32_t>(operand.offset - lowestOf(storedKind(operand)) +
                              lowestOf(byteKind(operand)));
}

Value *StreamedOperands::address(const Operand &operand, const Values &axes) const {
  return ExprEmitter(step_, {axes}).address(operand.buffer, operand.index);
}

/// `count` neighbouring elements. Those past a buffer's end are never used.
Value *StreamedOperands::loadCodes(const Operand &operand, const Values &axes, int count) const {
  return step_.load(step_.typeOf(storedKind(operand), count), address(operand, axes));
}

Value *StreamedOperands::converted(const Operand &operand, Value *codes) const {
  if (kind_ == Float32)
    return codes;
  if (kind_ == Int8)
    return step_.CreateBitCast(
        step_.CreateXor(codes, storedKind(operand) == byteKind(operand) ? 0 : 0x80), sumType());
  ElemKind integers = kind_ == Int16 ? Int16 : Int32;
  Value *wide = step_.convert(codes, storedKind(operand), integers);
  wide = step_.CreateSub(wide, llvm::ConstantInt::getSigned(wide->getType(), operand.offset));
  return step_.CreateBitCast(step_.convert(wide, integers, kind_), sumType());
}

Value *StreamedOperands::fourTimes(int32_t byte) const {
  return llvm::ConstantInt::get(sumType(), uint64_t{static_cast<uint8_t>(byte)} * 0x01010101);
}

Value *StreamedOperands::addProduct(Value *sum, Value *input, Value *weights) const {
  if (isFloat(kind_))
    return step_.addProduct(sum, input, weights);
  Primitive ofBytes = byteKind(input_) == Int8 ? Primitive::DotSignedBytes : Primitive::DotBytes;
  return step_.primitive(kind_ == Int8 ? ofBytes : Primitive::DotWords, {sum, input, weights});
}

// Only a panel is zero past the depth.
bool StreamedOperands::takesInputAsItIs() const {
  return kind_ != Int8 && storedKind(input_) == kind_ && input_.offset == 0 &&
         (hasPanels_ || isMultiple(view_.depth, depthPerStep()));
}

Value *StreamedOperands::inputAddress(Value *row, Value *group) const {
  return address(input_, {row, group, nullptr, step_.index(0)});
}

void StreamedOperands::convertInput(Value *row, Value *group, Value *to) const {
  int count = lanes() * depthPerStep();
  Dim vectors = ceilDiv(view_.depth, count);
  Value *zeros = llvm::Constant::getNullValue(sumType());
  auto vectorAt = [&](Value *vector) {
    return step_.advance(to, step_.times(vector, vectorBytes()));
  };
  step_.loop(vectors, [&](Value *vector) {
    Values axes = {row, group, nullptr, step_.times(vector, count)};
    step_.CreateAlignedStore(converted(input_, loadCodes(input_, axes, count)), vectorAt(vector),
                             llvm::Align(1));
  });
  if (!isMultiple(view_.depth, kind_ == Int8 ? count : depthPerStep()))
    step_.CreateAlignedStore(zeros, step_.advance(to, step_.size(view_.depth * sizeOf(kind_))),
                             llvm::Align(1));
  if (kind_ != Int8 || byteOffset(weights_) == 0)
    return;
  Value *sums = step_.loop(vectors, {zeros}, [&](Value *vector, const Values &soFar) {
    return Values{addProduct(soFar[0], step_.load(sumType(), vectorAt(vector)), fourTimes(1))};
  })[0];
  Value *ofOffsets =
      step_.CreateTrunc(step_.size(view_.depth * byteOffset(input_)), step_.getInt32Ty());
  step_.CreateStore(step_.CreateMul(step_.CreateSub(step_.CreateAddReduce(sums), ofOffsets),
                                    step_.getInt32(byteOffset(weights_))),
                    step_.advance(to, rowBytes() - sizeOf(Int32)));
}

Value *StreamedOperands::startFor(Value *row, Value *columnStart) const {
  if (kind_ != Int8 || byteOffset(weights_) == 0)
    return columnStart;
  Value *term = step_.load(step_.getInt32Ty(), step_.advance(row, rowBytes() - sizeOf(Int32)));
  return step_.CreateSub(columnStart, step_.CreateVectorSplat(lanes(), term));
}

Value *StreamedOperands::loadWeights(Value *group, Value *column, Value *depthStep) const {
  Values rows;
  for (int i = 0; i < depthPerStep(); ++i) {
    Value *at = step_.multiplyAdd(depthStep, depthPerStep(), step_.index(i));
    if (i > 0 && !isMultiple(view_.depth, depthPerStep()))
      at = step_.smaller(at, step_.size(view_.depth - 1));
    rows.push_back(loadCodes(weights_, {nullptr, group, column, at}, lanes()));
  }
  return converted(weights_,
                   step_.CreateShuffleVector(step_.joinLanes(rows),
                                             llvm::createInterleaveMask(lanes(), depthPerStep())));
}

/// Long rows of weights are too many streams for the processor to follow by itself.
void StreamedOperands::prefetchWeights(Value *group, Value *column, Value *depthStep) const {
  constexpr int64_t aheadBytes = 128, longRow = 512;
  for (int i = 0; i < depthPerStep() && view_.columns.bounds().highest >= longRow; ++i) {
    Value *at = step_.multiplyAdd(depthStep, depthPerStep(), step_.index(i));
    step_.prefetch(step_.advance(address(weights_, {nullptr, group, column, at}), aheadBytes));
  }
}

/// A register of steps for each of a register's columns, from weights with their depth last.
Values StreamedOperands::loadColumns(Value *group, Value *first, Value *square,
                                     int64_t panelColumns) const {
  int count = lanes() * depthPerStep();
  Values columns;
  for (int i = 0; i < lanes(); ++i) {
    Value *column = step_.plus(first, i);
    if (view_.columns.bounds().lowest < panelColumns)
      column = step_.smaller(column, step_.size(view_.columns - 1));
    Values axes = {nullptr, group, column, step_.times(square, count)};
    columns.push_back(converted(weights_, loadCodes(weights_, axes, count)));
  }
  return columns;
}

void StreamedOperands::clearPastDepth(int vectors, Value *panel) const {
  Dim whole = floorDiv(view_.depth, depthPerStep());
  Dim left = view_.depth - whole * depthPerStep();
  auto clear = [&] {
    Value *bits = step_.CreateTrunc(step_.size(left * (8 * sizeOf(kind_))), step_.getInt32Ty());
    Value *mask = step_.CreateVectorSplat(
        lanes(), step_.CreateNot(step_.CreateShl(step_.getInt32(UINT32_MAX), bits)));
    for (int vector = 0; vector < vectors; ++vector) {
      Value *last = step_.advance(panel, step_.size((whole * vectors + vector) * vectorBytes()));
      step_.CreateStore(step_.CreateAnd(step_.load(sumType(), last), mask), last);
    }
    return Values();
  };
  if (!isMultiple(view_.depth, depthPerStep()))
    step_.ifAtLeast(left, 1, clear, [] { return Values(); });
}

Values StreamedOperands::convertPanel(Value *group, Value *firstColumn, int vectors,
                                      Value *panel) const {
  auto entry = [&](Value *depthStep, Value *vector) {
    return step_.advance(panel,
                         step_.times(step_.multiplyAdd(depthStep, vectors, vector), vectorBytes()));
  };
  step_.loop(vectors, [&](Value *vector) {
    Value *column = step_.multiplyAdd(vector, lanes(), firstColumn);
    if (view_.hasColumnsLast)
      return step_.loop(steps(), [&](Value *at) {
        step_.CreateStore(loadWeights(group, column, at), entry(at, vector));
      });
    step_.loop(ceilDiv(steps(), lanes()), [&](Value *square) {
      Values turned =
          transposed(step_, loadColumns(group, column, square, int64_t{vectors} * lanes()));
      for (int i = 0; i < lanes(); ++i)
        step_.CreateStore(turned[i],
                          entry(step_.multiplyAdd(square, lanes(), step_.index(i)), vector));
    });
  });
  clearPastDepth(vectors, panel);
  Values starts(vectors, llvm::Constant::getNullValue(sumType()));
  if (kind_ != Int8 || byteOffset(input_) == 0)
    return starts;
  starts = step_.loop(steps(), starts, [&](Value *at, Values sums) {
    for (int vector = 0; vector < vectors; ++vector)
      sums[vector] = addProduct(sums[vector], fourTimes(byteOffset(input_)),
                                step_.load(sumType(), entry(at, step_.index(vector))));
    return sums;
  });
  for (Value *&start : starts)
    start = step_.CreateNeg(start);
  return starts;
}

} // namespace qc::cpu
