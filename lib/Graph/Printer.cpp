#include "qc/Graph/Printer.h"

namespace qc {
namespace {

std::string attributeText(const Attribute &attribute) {
  return std::visit(
      []<typename T>(const T &value) {
        if constexpr (std::is_arithmetic_v<T>)
          return concat(value);
        else if constexpr (std::is_same_v<T, std::string>)
          return quote(value);
        else
          return concat("[", join(value), "]");
      },
      attribute);
}

/// Attributes at their defaults are left out.
std::vector<std::string> attributeTexts(const Node &node) {
  std::vector<std::string> texts;
  for (const AttributeSpec &spec : node.op->attributes)
    if (const Attribute &value = node.attributes.at(spec.name);
        spec.isRequired || value != spec.fallback)
      texts.push_back(concat(spec.name, "=", attributeText(value)));
  return texts;
}

std::string typedName(const Value &value) { return concat(quote(value.name), ": ", value.type); }

std::string graphvizLabel(const std::vector<std::string> &lines) {
  std::string label = "label=\"";
  for (char letter : join(lines, "\n")) {
    if (letter == '\n')
      label += "\\n";
    else if (letter == '&')
      label += "&amp;";
    else
      label += concat(letter == '"' || letter == '\\' ? "\\" : "", letter);
  }
  return label + "\"";
}

} // namespace

std::string toText(const Graph &graph) {
  std::string text;
  for (ValueId input : graph.inputs())
    text += concat("input ", typedName(graph.value(input)), "\n");
  for (const Value &value : graph.values())
    if (value.constant)
      text += concat("constant ", typedName(value), "\n");
  for (const Node &node : graph.nodes()) {
    std::vector<std::string> results;
    for (ValueId result : node.results)
      results.push_back(typedName(graph.value(result)));
    std::vector<std::string> arguments;
    for (ValueId operand : node.operands)
      arguments.push_back(quote(graph.value(operand).name));
    std::ranges::copy(attributeTexts(node), std::back_inserter(arguments));
    text += concat(join(results), " = ", node.op->name, "(", join(arguments), ")\n");
    for (const std::shared_ptr<const Graph> &body : node.bodies) {
      std::istringstream lines(toText(*body));
      text += "{\n";
      for (std::string line; std::getline(lines, line);)
        text += concat("  ", line, "\n");
      text += "}\n";
    }
  }
  for (const Output &output : graph.outputs())
    text +=
        concat("output ", quote(output.name), " = ", quote(graph.value(output.value).name), "\n");
  return text;
}

std::string toGraphviz(const Graph &graph) {
  std::string text = "digraph {\n  node [shape=box];\n";
  auto addEdge = [&](ValueId from, const std::string &to) {
    const Value &value = graph.value(from);
    std::string source = value.producer ? concat("n", *value.producer) : concat("v", indexOf(from));
    text += concat("  ", source, " -> ", to, " [", graphvizLabel({concat(value.type)}), "];\n");
  };
  for (size_t i = 0; i < graph.values().size(); ++i)
    if (const Value &value = graph.values()[i]; !value.producer)
      text += concat("  v", i, " [shape=", value.constant ? "plaintext" : "ellipse", ", ",
                     graphvizLabel({quote(value.name)}), "];\n");
  for (size_t i = 0; i < graph.nodes().size(); ++i) {
    const Node &node = graph.nodes()[i];
    std::vector<std::string> lines = attributeTexts(node);
    lines.insert(lines.begin(), graph.describe(node));
    text += concat("  n", i, " [", graphvizLabel(lines), "];\n");
    for (ValueId operand : node.operands)
      addEdge(operand, concat("n", i));
  }
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    const Output &output = graph.outputs()[i];
    text += concat("  o", i, " [shape=ellipse, ", graphvizLabel({quote(output.name)}), "];\n");
    addEdge(output.value, concat("o", i));
  }
  return text + "}\n";
}

} // namespace qc
