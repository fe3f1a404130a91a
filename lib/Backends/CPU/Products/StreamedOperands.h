// The operands of a matrix product whose weights are computed, in the form in which they multiply.
#pragma once

#include "ExprEmitter.h"

namespace qc::cpu {

/// A contraction over one axis, with its parallel axes merged into three.
struct StreamedView {
  enum Axis { RowAxis, GroupAxis, ColumnAxis, DepthAxis };

  Contraction contraction; ///< Its operands and the stores are over Axis.
  std::vector<Store> stores;
  Dim rows, groups, columns, depth;
  bool hasColumnsLast; ///< In the weights, which otherwise have their depth last.

  StreamedView(const Program &program, const Kernel &kernel);
};

/// A step is as much of the depth as fills one lane of the sums.
///
/// Words and floats multiply without their offsets. Bytes have no room for that, so with offsets p
/// and q the sum of (a - p) * (b - q) is that of a * b, less p * sum(b) for each column, and less
/// q * sum(a - p) for each row.
class StreamedOperands {
public:
  /// Bytes are used only with panels, where the columns' terms serve many rows.
  StreamedOperands(StepEmitter &step, const StreamedView &view, bool hasPanels);

  /// What multiplies: Int8, Int16, Float32 or Float64.
  ElemKind kind() const { return kind_; }
  ElemKind sumKind() const { return isFloat(kind_) ? kind_ : ElemKind::Int32; }
  int lanes() const { return static_cast<int>(vectorBytes() / sizeOf(sumKind())); }
  int64_t vectorBytes() const { return step_.target().vectorBits() / 8; }
  llvm::Type *sumType() const { return step_.typeOf(sumKind(), lanes()); }
  Dim steps() const { return ceilDiv(view_.depth, depthPerStep()); }
  /// How many steps int32 is sure to hold, if not all. The runs are then added in float64.
  std::optional<int64_t> stepsPerRun() const;
  /// Of a converted row of input.
  int64_t rowBytes() const;

  /// Whether the input's rows multiply as they lie.
  bool takesInputAsItIs() const;
  Value *inputAddress(Value *row, Value *group) const;
  void convertInput(Value *row, Value *group, Value *to) const;

  /// One step of one register, from weights with their columns last.
  Value *loadWeights(Value *group, Value *column, Value *depthStep) const;
  void prefetchWeights(Value *group, Value *column, Value *depthStep) const;
  /// Stores `vectors` registers for each step, and gives what the sums of each start from.
  Values convertPanel(Value *group, Value *firstColumn, int vectors, Value *panel) const;
  /// The same start, for a converted row.
  Value *startFor(Value *row, Value *columnStart) const;

  /// `sum` plus the products in each lane.
  Value *addProduct(Value *sum, Value *input, Value *weights) const;

private:
  using Operand = Contraction::Operand;

  int depthPerStep() const { return sizeOf(sumKind()) / sizeOf(kind_); }
  ElemKind storedKind(const Operand &operand) const;
  /// The kind of byte in which an operand multiplies, and its offset in that kind.
  ElemKind byteKind(const Operand &operand) const;
  int32_t byteOffset(const Operand &operand) const;

  Value *address(const Operand &operand, const Values &axes) const;
  Value *loadCodes(const Operand &operand, const Values &axes, int count) const;
  Value *converted(const Operand &operand, Value *codes) const;
  Values loadColumns(Value *group, Value *first, Value *square, int64_t panelColumns) const;
  void clearPastDepth(int vectors, Value *panel) const;
  Value *fourTimes(int32_t byte) const;

  StepEmitter &step_;
  const StreamedView &view_;
  const Operand &input_;
  const Operand &weights_;
  bool hasPanels_;
  ElemKind kind_;
};

} // namespace qc::cpu
