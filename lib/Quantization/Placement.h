// Decides which activations exist as codes, of what kind and range, and who reads those codes.
#pragma once

#include "Demands.h"
#include "ValueRanges.h"

namespace qc {

/// What codes cover, and how they are stored.
struct Grid {
  RealRange range;
  ElemKind storage;
};

class Placement {
public:
  static Result<Placement> choose(const Graph &graph, const Demands &demands, const Recipe &recipe);

  /// The value's own codes, if it has any: the finest that a reader asks for.
  std::optional<Grid> grid(ValueId value) const;
  /// The 8-bit codes that a value with 16-bit ones also has, for the products that ask for them.
  std::optional<Grid> narrowGrid(ValueId value) const;
  /// The codes that `node` reads at `position`, if it does not read floats.
  std::optional<Grid> gridRead(const Node &node, size_t position) const;
  /// Whether even the readers of its floats get those that its codes stand for.
  bool isRoundedForAll(ValueId value) const;

private:
  /// The rounding that may be let into a value on the way from the products before it.
  struct Need {
    double step = 0;     ///< 0 if the value must be exact.
    bool isWide = false; ///< Whether it leads to 16-bit codes.

    static Need of(const Grid &grid);
    bool isMetBy(const Grid &grid) const;
    void add(const Need &other);
  };

  /// Values that share their parameters, so that codes move between them untouched.
  struct Group {
    Grid grid;
    double finest; ///< The narrowest width that a product asked for.
    size_t parent; ///< Its own index, unless it was merged into another.
  };

  Placement(const Graph &graph, const Demands &demands, const Recipe &recipe);
  Status place(ValueId value, bool isExactOutput);
  Status placeForDemands(ValueId value, const std::set<ElemKind> &kinds);
  void placeForMovers(ValueId value);
  Status placeForProducer(ValueId value, std::span<const Node *const> readers);
  void addGroup(ValueId value, Grid grid);
  Need offerCodes(ValueId value, const Node &reader);
  bool isInsideChain(ValueId value) const;
  bool movesCodes(const Node &node) const;
  bool mustMoveCodes(const Node &node) const {
    return codeReaders_.contains(&node) && movesCodes(node);
  }
  ElemKind storageFor(const Need &need) const;
  std::optional<ElemKind> demandAt(const Node &node, size_t position) const;
  std::optional<ElemKind> demandFor(const Node &node, ValueId value) const;
  bool codesServe(ValueId value, const Node &mover) const;
  size_t groupOf(ValueId value) const;
  bool merge(std::span<const size_t> groups, double tolerance);

  const Graph *graph_;
  const Demands *demands_;
  ValueRanges ranges_;
  /// As in Demands, and with the seekers that found codes.
  NodeSet codeReaders_;
  NodeSet codeGivers_;
  /// These give a cache out as float16, and take it rounded or not.
  NodeSet cacheCasts_;
  mutable std::vector<Group> groups_;
  std::vector<std::optional<size_t>> groupOfValue_;
  std::map<ValueId, RealRange> narrowRanges_;
  std::vector<Need> needs_;
  /// Whether the value has codes that serve all of its readers.
  std::vector<bool> isServed_;
  std::set<std::pair<const Node *, ValueId>> codeReads_;
};

} // namespace qc
