#include "Import/ImportState.h"

namespace qc::onnx {

bool ImportState::isFixed(ValueId id) {
  while (isFixed_.size() <= indexOf(id)) {
    auto next = static_cast<ValueId>(isFixed_.size());
    const Node *node = graph.producer(next);
    // A size that depends on data has one node that sets it.
    bool canBeCopied = node && node->bodies.empty() && !node->attributes.contains("count_name");
    isFixed_.push_back(graph.constant(next) ||
                       (canBeCopied && std::ranges::all_of(node->operands, [&](ValueId operand) {
                          return isFixed_[indexOf(operand)];
                        })));
  }
  return isFixed_[indexOf(id)];
}

Result<ValueId> Captures::bringIn(ValueId value) {
  if (outer_.isFixed(value)) {
    QC_TRY(copyFixed(value));
  } else if (!inside_.contains(value)) {
    const Value &outer = outer_.graph.value(value);
    inside_[value] = QC_TRY(body_.addInput(outer_.names.fresh(outer.name + "_inside"), outer.type));
    operands_.push_back(value);
  }
  return inside_.at(value);
}

Status Captures::copyFixed(ValueId root) {
  const Graph &graph = outer_.graph;
  std::set<ValueId> needed; // Operands have lower ids than results.
  for (ValueIds pending = {root}; !pending.empty();) {
    ValueId id = pending.back();
    pending.pop_back();
    if (const Node *node = graph.producer(id);
        !inside_.contains(id) && needed.insert(id).second && node)
      pending.insert(pending.end(), node->operands.begin(), node->operands.end());
  }
  for (ValueId id : needed) {
    const Node *node = graph.producer(id);
    if (!node)
      inside_[id] = body_.addConstant(graph.value(id).name, *graph.constant(id));
    if (inside_.contains(id))
      continue;
    NodeSpec spec = graph.specOf(*node);
    for (ValueId &operand : spec.operands)
      operand = inside_.at(operand);
    for (std::string &name : spec.resultNames)
      name = outer_.names.fresh(name);
    const Node &copy = *body_.producer(QC_TRY(body_.addNode(std::move(spec))));
    for (size_t i = 0; i < copy.results.size(); ++i)
      inside_[node->results[i]] = copy.results[i];
  }
  return {};
}

} // namespace qc::onnx
