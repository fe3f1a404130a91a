// A graph, and the ops that a rewrite should leave of it.
#pragma once

#include "Testing.h"

#include "qc/Graph/Printer.h"
#include "qc/Transforms/Transforms.h"

namespace qc::test {

/// A builder with an input x of shape [2, 4, 5, 6].
struct Sketch : Builder {
  Random random{1};
  ValueId x = input("x", {2, 4, 5, 6});

  ValueId floats(const Extents &extents, float lowest = -1, float highest = 1) {
    return constant(random.floats(extents, lowest, highest));
  }
};

struct RewriteCase {
  std::string name;
  /// With a * after each op whose result is quantized.
  std::string ops;
  /// Returns the output.
  std::function<ValueId(Sketch &)> build;
};

inline std::string opsOf(const Graph &graph) {
  std::vector<std::string> ops;
  for (const Node &node : graph.nodes())
    ops.push_back(node.op->name + (graph.type(node.result()).isQuantized() ? "*" : ""));
  return join(ops, " ");
}

/// The graph before the rewrite is the oracle for its results.
inline void checkRewrite(const RewriteCase &test, Result<Graph> (*rewrite)(const Graph &),
                         double tolerance) {
  SCOPED_TRACE(test.name);
  Sketch sketch;
  sketch.output("y", test.build(sketch));
  Graph before = must(sketch.finish());
  Graph after = must(rewrite(before));
  EXPECT_EQ(opsOf(after), test.ops);
  EXPECT_EQ(toText(must(rewrite(after))), toText(after));
  Tensor x = sketch.random.floats({2, 4, 5, 6}, -4, 4);
  std::vector<Tensor> expected = run(before, {x});
  std::vector<Tensor> actual = run(after, {x});
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(isClose(actual[i], expected[i], tolerance));
}

} // namespace qc::test
