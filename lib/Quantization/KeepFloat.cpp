#include "KeepFloat.h"

#include <fnmatch.h>

namespace qc {
namespace {

constexpr std::string_view kindPrefix = "op:";

bool isOfKind(const Node &node, std::string_view kind) {
  // Users know a fully connected node by what their ONNX file calls it.
  return node.is(kind) || (node.is("FullyConnected") && (kind == "Gemm" || kind == "MatMul"));
}

/// A name matches itself even if it holds brackets or backslashes.
bool matchesGlob(const std::string &pattern, const std::string &name) {
  return !name.empty() && (name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0);
}

Error noMatch(const Graph &graph, const std::string &pattern) {
  if (!pattern.starts_with(kindPrefix))
    return invalidInput("keep-float pattern ", quote(pattern), " matches no node or tensor");
  std::set<std::string> kinds;
  for (const Node &node : graph.nodes())
    kinds.insert(node.op->name);
  return invalidInput("keep-float pattern ", quote(pattern), " matches no node; the model has ",
                      join(kinds));
}

} // namespace

Result<NodeSet> matchNodes(const Graph &graph, std::span<const std::string> patterns) {
  NodeSet matched;
  for (const std::string &pattern : patterns) {
    auto isMatch = [&](const std::string &name) { return matchesGlob(pattern, name); };
    auto resultIsMatch = [&](ValueId result) { return isMatch(graph.value(result).name); };
    std::vector<const Node *> nodes;
    for (const Node &node : graph.nodes())
      if ((pattern.starts_with(kindPrefix) && isOfKind(node, pattern.substr(kindPrefix.size()))) ||
          isMatch(node.name) || std::ranges::any_of(node.results, resultIsMatch))
        nodes.push_back(&node);
    for (const Output &output : graph.outputs())
      if (isMatch(output.name) && graph.producer(output.value))
        nodes.push_back(graph.producer(output.value));
    if (nodes.empty())
      return noMatch(graph, pattern);
    matched.insert(nodes.begin(), nodes.end());
  }
  return matched;
}

} // namespace qc
