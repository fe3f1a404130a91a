// What an op's lowering works with. Reading and writing go through here, so an op is written once
// for real values and serves every mixture of quantized, float16 and float32 operands.
#pragma once

#include "GraphLowering.h"

namespace qc {

class NodeLowering {
public:
  NodeLowering(GraphLowering &graph, const Node &node, std::string description,
               std::vector<Stored> operands, std::vector<Stored> results);

  /// For control flow and named sizes.
  GraphLowering &graph() { return graph_; }
  Program &program() { return graph_.program(); }
  const Node &node() const { return node_; }
  const Attributes &attributes() const { return node_.attributes; }
  size_t operandCount() const { return operands_.size(); }
  const std::vector<Stored> &operands() const { return operands_; }
  const Stored &operand(size_t position) const { return operands_[position]; }
  const Stored &result(size_t position = 0) const { return results_[position]; }
  const Shape &shape(size_t operand) const { return operands_[operand].type.shape(); }
  const Shape &resultShape(size_t position = 0) const { return result(position).type.shape(); }
  /// One axis for each dimension of the first result.
  Exprs resultAxes() const { return axesOver(resultShape()); }
  /// For what can only be worked out from a number. If the dimension has a range, lowering fails
  /// with an error that asks for a size, and a Runner then compiles for each size.
  int64_t fixed(const Dim &dim);

  /// An operand's real value, or its code when the node passes codes through.
  Expr read(size_t position, const Exprs &index);
  /// `outside` wherever the index leaves the operand.
  Expr readOr(size_t position, const Exprs &index, const Expr &outside);
  /// broadcastIndex() for an operand of `shape` against `target`, with free dimensions checked.
  Exprs broadcast(const Exprs &index, const Shape &target, const Shape &shape);
  /// A real number in the form that read() gives.
  Expr literal(float real) const;
  /// The kind that read() gives for the first operand.
  ElemKind workingKind() const;
  /// Stores a value of the form that read() gives into a result.
  Store write(const Exprs &index, const Expr &value, size_t position = 0);

  /// Element `position` of a table that is known now.
  Expr lookUp(const std::vector<int64_t> &table, const Expr &position);
  Expr lookUp(const std::vector<float> &table, const Expr &position);
  BufferId temporary(std::string_view purpose, ElemKind kind, Shape shape,
                     BufferRole role = BufferRole::Temporary);

  /// Fills a result with `value`, an expression over axesOver() its shape.
  void fill(const Expr &value, size_t position = 0);
  /// Writes each element of an operand to `index`, an expression over that operand's axes. Moving
  /// data this way round lets the kernel that makes it store it in its final place.
  void scatter(size_t position, const Exprs &index);
  /// Adds a reduction whose one store is `epilogue` of the accumulator.
  void reduce(Shape extents, Reduction reduction,
              const std::function<Store(const Expr &)> &epilogue);
  void add(Kernel kernel) { graph_.add(std::move(kernel)); }

  /// These end a run with an error that names the node. `condition` is over axesOver(domain).
  void require(const Expr &condition, std::string_view fault, const Shape &domain = {});
  void requireEqual(const Dim &a, const Dim &b);

private:
  struct Parameters {
    Expr scale;
    Expr offset;
  };
  Parameters parametersAt(const Type &type, const Exprs &index);
  bool canPassCodes() const;

  GraphLowering &graph_;
  const Node &node_;
  std::string description_;
  std::vector<Stored> operands_;
  std::vector<Stored> results_;
  bool passesCodes_;
};

} // namespace qc
