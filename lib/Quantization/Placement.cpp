// Works back from the outputs, so each value is placed knowing what all its readers need.
#include "Placement.h"

#include "Products.h"

#include <array>

namespace qc {
namespace {

/// How much coarser a product's input may get for the sake of sharing parameters. It costs about as
/// much as the second rounding that it saves.
constexpr double sharingTolerance = 1.5;

/// Ops whose result moves about as little as their operands do. Any other might blow a rounding
/// error up (Div, Exp), decide by it (Less, Floor) or single out a finer part (Slice).
constexpr std::array<std::string_view, 23> forgivingOps = {
    "Add",           "AveragePool", "Clip",       "Concat",  "Gelu",     "HardSigmoid",
    "HardSwish",     "LeakyRelu",   "Max",        "MaxPool", "Min",      "Mul",
    "PRelu",         "Pad",         "ReduceMean", "Relu",    "Reshape",  "ResizeLinear",
    "ResizeNearest", "Sigmoid",     "Sub",        "Swish",   "Transpose"};

double widthOf(RealRange range) {
  return std::max<double>(range.max, 0) - std::min(range.min, 0.0F);
}

} // namespace

Placement::Placement(const Graph &graph, const NodeSet &floatNodes)
    : graph_(&graph), floatNodes_(&floatNodes), groupOfValue_(graph.values().size()),
      staysExact_(graph.values().size()) {}

Result<Placement> Placement::choose(const Graph &graph, const NodeSet &floatNodes,
                                    const std::set<ValueId> &caches, const RangeOf &rangeOf) {
  Placement placement(graph, floatNodes);
  Uses uses(graph);
  // A graph only grows, so a value comes before every result that depends on it.
  for (size_t i = graph.values().size(); i-- > 0;) {
    auto value = static_cast<ValueId>(i);
    if (const Node *producer = graph.producer(value);
        caches.contains(value) && producer->is("Cast"))
      placement.cacheCasts_.insert(producer);
    QC_TRY(placement.place(value, uses, uses.isOutput(value) && !caches.contains(value), rangeOf));
  }
  return placement;
}

Status Placement::place(ValueId value, const Uses &uses, bool isExactOutput,
                        const RangeOf &rangeOf) {
  if (graph_->type(value).kind() != ElemKind::Float32) {
    staysExact_[indexOf(value)] = true;
    return {};
  }
  const std::vector<const Node *> &readers = uses.readers(value);
  auto isProduct = [&](const Node *reader) {
    for (size_t position = 0; position < factorCount(*reader); ++position)
      if (reader->operands[position] == value && multiplies(*reader, position))
        return true;
    return false;
  };
  if (std::ranges::any_of(readers, isProduct)) {
    RealRange range = QC_TRY(rangeOf(value));
    groupOfValue_[indexOf(value)] = groups_.size();
    groups_.push_back({range, widthOf(range), groups_.size()});
  } else if (!isExactOutput) {
    placeForMovers(value, readers);
  }

  bool hasCodes = groupOfValue_[indexOf(value)].has_value();
  bool staysExact = isExactOutput;
  for (const Node *reader : readers) {
    if (isProduct(reader) || cacheCasts_.contains(reader))
      continue;
    if (hasCodes && movesCodes(*reader))
      merge(std::array{groupOf(value), groupOf(reader->result())});
    bool takesCodes =
        movesCodes(*reader) ? hasCodes && codesServe(value, *reader) : toleratesRounding(*reader);
    if (!takesCodes)
      staysExact = true;
    else if (hasCodes && (movesCodes(*reader) || !graph_->constant(value)))
      codeReads_.emplace(reader, value);
  }
  staysExact_[indexOf(value)] = staysExact;
  return {};
}

/// Rounding commutes with moving, so a value that is only moved into codes can be codes itself.
void Placement::placeForMovers(ValueId value, std::span<const Node *const> readers) {
  std::vector<size_t> groups;
  for (const Node *reader : readers) {
    if (cacheCasts_.contains(reader))
      continue;
    if (!movesCodes(*reader))
      return;
    groups.push_back(groupOf(reader->result()));
  }
  if (!groups.empty() && merge(groups))
    groupOfValue_[indexOf(value)] = groups.front();
}

bool Placement::multiplies(const Node &node, size_t position) const {
  bool isWeights =
      position == 1 && node.op->rule == QuantRule::Multiplies && graph_->constant(node.operands[1]);
  return position < factorCount(node) && !isWeights && !floatNodes_->contains(&node);
}

bool Placement::movesCodes(const Node &node) const {
  size_t result = indexOf(node.result());
  // A second result, such as TopK's indices, would show the ties that rounding makes.
  return node.op->rule == QuantRule::PassesThrough && node.results.size() == 1 &&
         !floatNodes_->contains(&node) && groupOfValue_[result] && !staysExact_[result];
}

bool Placement::toleratesRounding(const Node &node) const {
  return std::ranges::count(forgivingOps, node.op->name) && !floatNodes_->contains(&node) &&
         !staysExact_[indexOf(node.result())];
}

/// Codes of another group serve a Concat, through a Rescale, if they are finer than its own.
bool Placement::codesServe(ValueId value, const Node &mover) const {
  return groupOf(value) == groupOf(mover.result()) ||
         (mover.is("Concat") && widthOf(*range(value)) <= widthOf(*range(mover.result())));
}

size_t Placement::groupOf(ValueId value) const {
  size_t group = *groupOfValue_[indexOf(value)];
  while (groups_[group].parent != group)
    group = groups_[group].parent = groups_[groups_[group].parent].parent;
  return group;
}

/// Merges all of the groups, or none if that would leave one too coarse.
bool Placement::merge(std::span<const size_t> groups) {
  Group merged = groups_[groups.front()];
  for (size_t index : groups) {
    const Group &group = groups_[index];
    merged.range = {std::min(merged.range.min, group.range.min),
                    std::max(merged.range.max, group.range.max)};
    merged.finest = std::min(merged.finest, group.finest);
  }
  if (widthOf(merged.range) > sharingTolerance * merged.finest)
    return false;
  for (size_t index : groups)
    groups_[index] = merged;
  return true;
}

std::optional<RealRange> Placement::range(ValueId value) const {
  if (!groupOfValue_[indexOf(value)])
    return {};
  return groups_[groupOf(value)].range;
}

bool Placement::readsCodes(const Node &node, size_t position) const {
  return multiplies(node, position) || codeReads_.contains({&node, node.operands[position]});
}

} // namespace qc
