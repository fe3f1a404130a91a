// Decides which activations exist as 8-bit codes, with what range, and who reads those codes.
#pragma once

#include "KeepFloat.h"

#include "qc/Quantization/Parameters.h"

namespace qc {

class Placement {
public:
  /// The calibrated range of a value that a product reads.
  using RangeOf = std::function<Result<RealRange>(ValueId)>;

  /// `floatNodes` holds the products that are not integer kernels, and any other node that must see
  /// unrounded values. Constant weights are not placed here. Of the outputs, only `caches` may be
  /// rounded.
  static Result<Placement> choose(const Graph &graph, const NodeSet &floatNodes,
                                  const std::set<ValueId> &caches, const RangeOf &rangeOf);

  /// What the value's codes cover, if it has any.
  std::optional<RealRange> range(ValueId value) const;
  /// Whether `node` reads its operand at `position` as codes.
  bool readsCodes(const Node &node, size_t position) const;
  /// Whether the node only moves codes: any that it reads must have its result's parameters.
  bool movesCodes(const Node &node) const;

private:
  /// Values that share their parameters, so that codes move between them untouched.
  struct Group {
    RealRange range;
    double finest; ///< The narrowest width that a product asked for.
    size_t parent; ///< Its own index, unless it was merged into another.
  };

  Placement(const Graph &graph, const NodeSet &floatNodes);
  Status place(ValueId value, const Uses &uses, bool isExactOutput, const RangeOf &rangeOf);
  void placeForMovers(ValueId value, std::span<const Node *const> readers);
  bool multiplies(const Node &node, size_t position) const;
  bool toleratesRounding(const Node &node) const;
  bool codesServe(ValueId value, const Node &mover) const;
  size_t groupOf(ValueId value) const;
  bool merge(std::span<const size_t> groups);

  const Graph *graph_;
  const NodeSet *floatNodes_;
  /// These give a cache out as float16, and take it rounded or not.
  NodeSet cacheCasts_;
  mutable std::vector<Group> groups_;
  std::vector<std::optional<size_t>> groupOfValue_;
  /// Whether the value must also exist as a float32 into which no rounding was let on the way from
  /// the products before it.
  std::vector<bool> staysExact_;
  std::set<std::pair<const Node *, ValueId>> codeReads_;
};

} // namespace qc
