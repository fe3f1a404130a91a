// Decides which activations exist as codes, of what kind and range, and who reads those codes.
#pragma once

#include "Demands.h"

namespace qc {

/// What codes cover, and how they are stored.
struct Grid {
  RealRange range;
  ElemKind storage;
};

class Placement {
public:
  using RangeOf = std::function<Result<RealRange>(ValueId, ElemKind storage)>;

  static Result<Placement> choose(const Graph &graph, const Demands &demands,
                                  const RangeOf &rangeOf);

  /// The value's own codes, if it has any: the finest that a reader asks for.
  std::optional<Grid> grid(ValueId value) const;
  /// The 8-bit codes that a value with 16-bit ones also has, for the products that ask for them.
  std::optional<Grid> narrowGrid(ValueId value) const;
  /// The codes that `node` reads at `position`, if it does not read floats.
  std::optional<Grid> gridRead(const Node &node, size_t position) const;
  /// Whether even the readers of its floats get those that its codes stand for.
  bool isRoundedForAll(ValueId value) const;

private:
  /// The most rounding that may be let into a value on the way from the products before it.
  enum class Need : uint8_t { Int8, Int16, Exact };

  /// Values that share their parameters, so that codes move between them untouched.
  struct Group {
    Grid grid;
    double finest; ///< The narrowest width that a product asked for.
    size_t parent; ///< Its own index, unless it was merged into another.
  };

  static Need needOf(ElemKind storage);

  Placement(const Graph &graph, const Demands &demands, RangeOf rangeOf);
  Status place(ValueId value, bool isExactOutput);
  Status placeForDemands(ValueId value, const std::set<ElemKind> &kinds);
  void placeForMovers(ValueId value);
  Status placeForProducer(ValueId value, std::span<const Node *const> readers);
  Result<RealRange> rangeToCover(ValueId value, ElemKind storage, bool keepsEnds) const;
  void addGroup(ValueId value, Grid grid);
  Need offerCodes(ValueId value, const Node &reader);
  bool isInsideChain(ValueId value) const;
  bool movesCodes(const Node &node) const;
  bool mustMoveCodes(const Node &node) const {
    return codeReaders_.contains(&node) && movesCodes(node);
  }
  ElemKind storageFor(Need need) const;
  std::optional<ElemKind> demandAt(const Node &node, size_t position) const;
  std::optional<ElemKind> demandFor(const Node &node, ValueId value) const;
  bool codesServe(ValueId value, const Node &mover) const;
  size_t groupOf(ValueId value) const;
  bool merge(std::span<const size_t> groups, double tolerance);

  const Graph *graph_;
  Uses uses_;
  const Demands *demands_;
  RangeOf rangeOf_;
  /// As in Demands, and with the seekers that found codes.
  NodeSet codeReaders_;
  NodeSet codeGivers_;
  /// These give a cache out as float16, and take it rounded or not.
  NodeSet cacheCasts_;
  mutable std::vector<Group> groups_;
  std::vector<std::optional<size_t>> groupOfValue_;
  std::map<ValueId, RealRange> narrowRanges_;
  std::vector<Need> needs_;
  std::set<std::pair<const Node *, ValueId>> codeReads_;
};

} // namespace qc
