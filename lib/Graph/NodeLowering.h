// What an op's lowering works with. Reading and writing go through here, so an op is written once
// for real values and serves every mixture of quantized and float operands.
#pragma once

#include "qc/Graph/Graph.h"
#include "qc/Kernel/Program.h"

namespace qc {

/// Where a value is kept, and the type of what is kept there.
struct Stored {
  BufferId buffer;
  Type type;
};

/// The code that stands for the same real value in a type with the same scale.
Expr recode(const Expr &code, const Type &from, const Type &to);

class NodeLowering {
public:
  NodeLowering(Program &program, const Node &node, std::vector<Stored> operands, Stored result);

  Program &program() { return program_; }
  const Node &node() const { return node_; }
  const Attributes &attributes() const { return node_.attributes; }
  size_t operandCount() const { return operands_.size(); }
  const Stored &operand(size_t position) const { return operands_[position]; }
  const Stored &result() const { return result_; }
  Extents extents(size_t position) const { return operands_[position].type.extents(); }
  Extents resultExtents() const { return result_.type.extents(); }
  /// One axis for each dimension of the result.
  Exprs resultAxes() const { return axesOver(resultExtents()); }

  /// An operand's real value, or its code when the node passes codes through.
  Expr read(size_t position, const Exprs &index);
  /// `outside` wherever the index leaves the operand.
  Expr readOr(size_t position, const Exprs &index, const Expr &outside);
  /// A real number in the form that read() gives.
  Expr literal(float real) const;
  /// The kind that read() gives for the first operand.
  ElemKind workingKind() const;
  /// Stores a value of the form that read() gives into the result.
  Store write(const Exprs &index, const Expr &value);

  /// Element `position` of a table that is known now.
  Expr lookUp(const std::vector<int64_t> &table, const Expr &position);
  Expr lookUp(const std::vector<float> &table, const Expr &position);
  BufferId temporary(std::string_view purpose, ElemKind kind, Extents extents);

  /// Fills the result with `value`, an expression over resultAxes().
  void fill(const Expr &value);
  /// Writes each element of an operand to `index`, an expression over that operand's axes. Moving
  /// data this way round lets the kernel that makes it store it in its final place.
  void scatter(size_t position, const Exprs &index);
  /// Adds a reduction whose one store is `epilogue` of the accumulator.
  void reduce(Extents extents, Reduction reduction,
              const std::function<Store(const Expr &)> &epilogue);
  void add(Kernel kernel);

private:
  struct Parameters {
    Expr scale;
    Expr offset;
  };
  Parameters parametersAt(const Quantization &quantization, const Exprs &index);
  bool canPassCodes() const;

  Program &program_;
  const Node &node_;
  std::vector<Stored> operands_;
  Stored result_;
  bool passesCodes_;
  std::set<BufferId> written_;
};

} // namespace qc
