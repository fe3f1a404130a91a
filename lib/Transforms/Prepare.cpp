// The order of prepare()'s passes, and what they share.
#include "Passes.h"

#include "qc/Support/StandardFloats.h"

#include <cmath>

namespace qc {

bool isFinite(const Tensor &tensor) {
  return std::ranges::count_if(tensor.values<float>(), [](float x) { return !std::isfinite(x); }) ==
         0;
}

std::string freshName(Rewriter &rewriter, std::string wanted) {
  while (rewriter.source().findValue(wanted) || rewriter.target().findValue(wanted))
    wanted += '_';
  return wanted;
}

namespace {

/// ONNX's Attention appends to a cache once for its own use and once for its output. Only a cache
/// with one reader can stay in place.
Result<Graph> mergeEqualConcats(const Graph &graph) {
  std::map<std::pair<ValueIds, int64_t>, ValueId> earlier;
  return Rewriter::run(graph, [&](Rewriter &rewriter, const Node &node) -> Status {
    if (!node.is("Concat") || graph.type(node.result()).isQuantized())
      return rewriter.copy(node);
    NodeSpec spec = rewriter.mappedSpec(node);
    auto [found, isNew] = earlier.try_emplace({spec.operands, node.attributes.integer("axis")});
    if (isNew)
      found->second = QC_TRY(rewriter.target().addNode(std::move(spec)));
    rewriter.replace(node.result(), found->second);
    return {};
  });
}

} // namespace

Result<Graph> prepare(const Graph &graph) {
  return guardMemory([&]() -> Result<Graph> {
    StandardFloats floats;
    bool isQuantized = graph.hasQuantizedValues();
    // A pass rewrites a chain of any length in one go, so this takes only a few rounds.
    bool changed = true;
    Graph prepared = raiseLeastSizes(QC_TRY(foldConstants(graph, changed)));
    while (std::exchange(changed, false)) {
      if (isQuantized)
        prepared = QC_TRY(foldQuantization(prepared));
      prepared = QC_TRY(applyRules(prepared, !isQuantized, changed));
      prepared = QC_TRY(foldConstants(prepared, changed));
    }
    return separateNames(isQuantized ? std::move(prepared) : QC_TRY(mergeEqualConcats(prepared)));
  });
}

} // namespace qc
