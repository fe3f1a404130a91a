#include "KeepFloat.h"

#include "qc/Transforms/Transforms.h"

#include <fnmatch.h>

namespace qc {
namespace {

constexpr std::string_view kindPrefix = "op:";

bool isOfKind(const Node &node, std::string_view kind) {
  // Users know these nodes by what their ONNX file calls them.
  return node.is(kind) || (node.is("Attention") && (kind == "MatMul" || kind == "Softmax")) ||
         (node.is("FullyConnected") && (kind == "Gemm" || kind == "MatMul"));
}

/// A name matches itself even if it holds brackets or backslashes.
bool matchesGlob(const std::string &pattern, const std::string &name) {
  return !name.empty() && (name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0);
}

Error noMatch(const Graph &graph, const std::string &pattern) {
  if (!pattern.starts_with(kindPrefix))
    return invalidInput("keep-float pattern ", quote(pattern), " matches no node or tensor");
  std::set<std::string> kinds;
  forEachGraph(graph, [&](const Graph &part) {
    for (const Node &node : part.nodes())
      kinds.insert(node.op->name);
  });
  return invalidInput("keep-float pattern ", quote(pattern), " matches no node; the model has ",
                      join(kinds));
}

void collectMatches(const Graph &graph, const std::string &pattern, NodeSet &nodes) {
  auto isMatch = [&](const std::string &name) { return matchesGlob(pattern, name); };
  auto resultIsMatch = [&](ValueId result) { return isMatch(graph.value(result).name); };
  for (const Node &node : graph.nodes())
    if ((pattern.starts_with(kindPrefix) && isOfKind(node, pattern.substr(kindPrefix.size()))) ||
        isMatch(node.name) || std::ranges::any_of(node.results, resultIsMatch))
      nodes.insert(&node);
  for (const Output &output : graph.outputs())
    if (isMatch(output.name) && graph.producer(output.value))
      nodes.insert(graph.producer(output.value));
}

} // namespace

Result<NodeSet> matchNodes(const Graph &graph, std::span<const std::string> patterns) {
  NodeSet matched;
  for (const std::string &pattern : patterns) {
    NodeSet nodes;
    forEachGraph(graph, [&](const Graph &part) { collectMatches(part, pattern, nodes); });
    if (nodes.empty())
      return noMatch(graph, pattern);
    matched.merge(nodes);
  }
  // A graph is visited before its bodies, so a match reaches every depth.
  forEachGraph(graph, [&](const Graph &part) {
    for (const Node &node : part.nodes())
      for (const std::shared_ptr<const Graph> &body : node.bodies)
        for (const Node &inner : body->nodes())
          if (matched.contains(&node))
            matched.insert(&inner);
  });
  return matched;
}

} // namespace qc
