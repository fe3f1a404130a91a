// What the rule that exports one op works with.
#pragma once

#include "Export/ModelWriter.h"
#include "qc/Graph/Graph.h"
#include "qc/Tensor/Scalars.h"

namespace qc::onnx {

/// A node, and the ONNX node that is being made of it.
struct NodeExport {
  ModelWriter &writer;
  const Graph &graph;
  const Node &node;
  Operation out;

  const Attributes &attributes() const { return node.attributes; }
  const Type &operand(int position) const { return graph.type(node.operands[position]); }
  const Type &result() const { return graph.type(node.result()); }

  /// An empty list means the default on both sides, and is left out.
  void copyAttribute(const std::string &name) {
    std::visit(
        [&]<typename T>(const T &value) {
          if constexpr (std::is_arithmetic_v<T>)
            out.attributes[name] = value;
          else if constexpr (!std::is_same_v<T, Shape>)
            if (!value.empty())
              out.attributes[name] = value;
        },
        attributes().at(name));
  }
  void copyAttributes() {
    for (const auto &[name, value] : attributes())
      copyAttribute(name);
  }

  std::string nameFor(std::string_view role) const {
    return concat(graph.value(node.result()).name, "_", role);
  }
  void addInput(std::string_view role, const Tensor &tensor) {
    out.inputs.push_back(writer.addConstant(nameFor(role), tensor));
  }
  void addInput(std::string_view role, const Shape &sizes) {
    out.inputs.push_back(writer.addSizes(nameFor(role), sizes));
  }
  /// A scalar of the result's real type. Integers saturate.
  void addScalar(std::string_view role, float value) {
    addInput(role, scalarOfKind(result().real().kind(), value));
  }
  void skipInput() { out.inputs.emplace_back(); }
};

inline Status sameAttributes(NodeExport &e) {
  e.copyAttributes();
  return {};
}

using ExportRule = Status (*)(NodeExport &);
using ExportRules = std::map<std::string_view, ExportRule>;

ExportRules indexingExportRules();

} // namespace qc::onnx
