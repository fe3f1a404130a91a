// Raises a free dimension's lower end to where the model's windows fit. Exporters clamp and
// truncate sizes that could only be negative below that, which hides that two of them are equal.
#include "Passes.h"

#include "qc/Support/Limits.h"

namespace qc {
namespace {

int64_t clampsIn(const Dim &dim) {
  if (dim.isConstant())
    return 0;
  Dim::Parts parts = dim.parts();
  return (parts.form == Dim::Form::Min || parts.form == Dim::Form::Max) + clampsIn(parts.lhs) +
         clampsIn(parts.rhs);
}

/// Takes from the start of `range` the sizes of `name` at which `dim` is certainly below 1.
void raiseUntilPositive(const Dim &dim, const std::string &name, DimRange &range) {
  auto failsUpTo = [&](int64_t size) {
    return dim.substitute({{name, Dim::symbol(name, {range.lowest, size})}}).bounds().highest < 1;
  };
  int64_t last = std::min(range.highest - 1, limits::maxTensorElements);
  // A range of one size would be a constant, and a model that never fits says so when it runs.
  if (range.lowest >= last || !failsUpTo(range.lowest) || failsUpTo(last))
    return;
  int64_t failing = range.lowest;
  while (last - failing > 1) {
    int64_t middle = failing + (last - failing) / 2;
    (failsUpTo(middle) ? failing : last) = middle;
  }
  range.lowest = last;
}

DimRanges rangesOfInputs(const Graph &graph) {
  DimRanges ranges;
  for (ValueId input : graph.inputs())
    for (const Dim &dim : graph.type(input).shape())
      if (Dim::Parts parts = dim.parts(); parts.form == Dim::Form::Symbol)
        ranges[parts.name] = parts.range;
  return ranges;
}

/// Bodies may not run, so their windows demand nothing.
DimRanges rangesThatFit(const Graph &graph) {
  DimRanges ranges = rangesOfInputs(graph);
  for (const Node &node : graph.nodes()) {
    if (!node.is("Conv") && !node.is("MaxPool") && !node.is("AveragePool"))
      continue;
    for (const Dim &dim : std::span(graph.type(node.result()).shape()).subspan(2)) {
      std::set<std::string> names;
      dim.collectSymbols(names);
      for (const std::string &name : names)
        if (auto range = ranges.find(name); range != ranges.end())
          raiseUntilPositive(dim, name, range->second);
    }
  }
  return ranges;
}

bool losesClamps(const Graph &graph, const DimRanges &ranges) {
  DimSubstitutions narrowed;
  for (const auto &[name, range] : ranges)
    narrowed[name] = Dim::symbol(name, range);
  for (const Node &node : graph.nodes())
    for (const auto &[name, attribute] : node.attributes)
      if (const auto *shape = std::get_if<Shape>(&attribute))
        for (const Dim &dim : *shape)
          if (int64_t clamps = clampsIn(dim);
              clamps > 0 && clampsIn(dim.substitute(narrowed)) < clamps)
            return true;
  return false;
}

} // namespace

Graph raiseLeastSizes(Graph graph) {
  DimRanges ranges = rangesThatFit(graph);
  if (ranges == rangesOfInputs(graph) || !losesClamps(graph, ranges))
    return graph;
  Result<Graph> raised = boundDims(graph, ranges);
  return raised ? std::move(raised).take() : std::move(graph);
}

} // namespace qc
