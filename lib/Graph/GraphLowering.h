// Lowers a graph's nodes in order, and those of their bodies.
#pragma once

#include "ProgramWriter.h"
#include "qc/Graph/Lowering.h"

namespace qc {

/// Where a value is kept, and the type of what is kept there.
struct Stored {
  BufferId buffer;
  Type type;
};

/// The code that stands for the same real value in a type with the same scale.
Expr recode(const Expr &code, const Type &from, const Type &to);

class GraphLowering : public ProgramWriter {
public:
  /// Where the values of one graph are. Results that are placed beforehand are written there.
  using Places = std::vector<std::optional<Stored>>;

  explicit GraphLowering(const LoweringOptions &options);

  /// Adds a buffer in the arena, in the storage that the backend prefers.
  Stored allocate(const std::string &name, BufferRole role, const Type &type);
  void copy(const Stored &from, const Stored &to);
  Stored placeOf(const Graph &graph, Places &places, ValueId id);

  /// The inputs are placed already. Nodes that read one that is not are left out.
  void lowerNodes(const Graph &graph, Places &places);
  /// Returns where the body's outputs are.
  std::vector<Stored> lowerBody(const Graph &body, std::span<const Stored> inputs);

  /// Keeps the first error. Lowering goes on, and its result is dropped.
  void fail(Error error);
  Result<Program> finish();

private:
  void lowerNode(const Graph &graph, const Node &node, Places &places);
  void observe(const std::string &name, const Stored &stored);

  const LoweringOptions &options_;
  std::unordered_map<std::string, size_t> observedPositions_;
  std::optional<Error> firstError_;
};

} // namespace qc
