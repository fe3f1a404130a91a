// Works back from the outputs, so each value is placed knowing what all its readers need.
#include "Placement.h"

#include "Products.h"

#include <array>

namespace qc {
namespace {

/// How much coarser a product's input may get for the sake of sharing parameters. It costs about as
/// much as the second rounding that it saves.
constexpr double sharingTolerance = 1.5;

constexpr double extraLevelsOfInt16 = 256;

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

Placement::Need Placement::needOf(ElemKind storage) {
  return storage == ElemKind::Int8 ? Need::Int8 : Need::Int16;
}

Placement::Placement(const Graph &graph, const Demands &demands)
    : graph_(&graph), demands_(&demands), groupOfValue_(graph.values().size()),
      needs_(graph.values().size(), Need::Exact) {}

Result<Placement> Placement::choose(const Graph &graph, const Demands &demands,
                                    const RangeOf &rangeOf) {
  Placement placement(graph, demands);
  Uses uses(graph);
  // A graph only grows, so a value comes before every result that depends on it.
  for (size_t i = graph.values().size(); i-- > 0;) {
    auto value = static_cast<ValueId>(i);
    bool isCache = demands.caches.contains(value);
    if (isCache && graph.producer(value)->is("Cast"))
      placement.cacheCasts_.insert(graph.producer(value));
    if (graph.type(value).kind() == ElemKind::Float32)
      QC_TRY(placement.place(value, uses, uses.isOutput(value) && !isCache, rangeOf));
  }
  return placement;
}

Status Placement::place(ValueId value, const Uses &uses, bool isExactOutput,
                        const RangeOf &rangeOf) {
  const std::vector<const Node *> &readers = uses.readers(value);
  std::set<ElemKind> kinds;
  for (const Node *reader : readers)
    if (std::optional<ElemKind> kind = demandFor(*reader, value))
      kinds.insert(*kind);
  Need need = isExactOutput ? Need::Exact : Need::Int8;
  if (!kinds.empty()) {
    ElemKind widest = *kinds.rbegin();
    RealRange range = QC_TRY(rangeOf(value, widest));
    groupOfValue_[indexOf(value)] = groups_.size();
    groups_.push_back({{range, widest}, widthOf(range), groups_.size()});
    if (kinds.size() > 1)
      narrowRanges_[value] = QC_TRY(rangeOf(value, ElemKind::Int8));
    need = std::max(need, needOf(widest));
  } else if (!isExactOutput) {
    placeForMovers(value, readers);
  }
  for (const Node *reader : readers)
    if (!demandFor(*reader, value) && !cacheCasts_.contains(reader))
      need = std::max(need, offerCodes(value, *reader));
  needs_[indexOf(value)] = need;
  return {};
}

/// Lets a reader that did not ask for codes read them, if they are fine enough for all that follows
/// from its result. Returns what it needs of the value.
Placement::Need Placement::offerCodes(ValueId value, const Node &reader) {
  bool hasCodes = groupOfValue_[indexOf(value)].has_value();
  Need need = needs_[indexOf(reader.result())];
  if (movesCodes(reader)) {
    if (hasCodes)
      merge(std::array{groupOf(value), groupOf(reader.result())});
    if (!hasCodes || !codesServe(value, reader))
      return Need::Exact;
    codeReads_.emplace(&reader, value);
    return need;
  }
  if (std::ranges::count(forgivingOps, reader.op->name) == 0 ||
      demands_->floatNodes.contains(&reader))
    return Need::Exact;
  if (hasCodes && !graph_->constant(value) && need <= needOf(grid(value)->storage))
    codeReads_.emplace(&reader, value);
  return need;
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

std::optional<ElemKind> Placement::demandAt(const Node &node, size_t position) const {
  auto found = demands_->codeReaders.find(&node);
  bool isWeights =
      position == 1 && node.op->rule == QuantRule::Multiplies && graph_->constant(node.operands[1]);
  if (found == demands_->codeReaders.end() || position >= factorCount(node) || isWeights)
    return {};
  return found->second;
}

std::optional<ElemKind> Placement::demandFor(const Node &node, ValueId value) const {
  for (size_t position = 0; position < factorCount(node); ++position)
    if (node.operands[position] == value && demandAt(node, position))
      return demandAt(node, position);
  return {};
}

bool Placement::movesCodes(const Node &node) const {
  std::optional<Grid> result = grid(node.result());
  // A second result, such as TopK's indices, would show the ties that rounding makes.
  return node.op->rule == QuantRule::PassesThrough && node.results.size() == 1 &&
         !demands_->floatNodes.contains(&node) && result &&
         needs_[indexOf(node.result())] <= needOf(result->storage);
}

/// Codes of another group serve through a Rescale: if they have more bits, and in a Concat if they
/// are finer than its own.
bool Placement::codesServe(ValueId value, const Node &mover) const {
  Grid from = *grid(value);
  Grid to = *grid(mover.result());
  if (from.storage != to.storage)
    return from.storage > to.storage &&
           widthOf(from.range) <= extraLevelsOfInt16 / 4 * widthOf(to.range);
  return groupOf(value) == groupOf(mover.result()) ||
         (mover.is("Concat") && widthOf(from.range) <= widthOf(to.range));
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
  RealRange &range = merged.grid.range;
  for (size_t index : groups) {
    const Group &group = groups_[index];
    if (group.grid.storage != merged.grid.storage)
      return false;
    range = {std::min(range.min, group.grid.range.min), std::max(range.max, group.grid.range.max)};
    merged.finest = std::min(merged.finest, group.finest);
  }
  if (widthOf(range) > sharingTolerance * merged.finest)
    return false;
  for (size_t index : groups)
    groups_[index] = merged;
  return true;
}

std::optional<Grid> Placement::grid(ValueId value) const {
  if (!groupOfValue_[indexOf(value)])
    return {};
  return groups_[groupOf(value)].grid;
}

std::optional<Grid> Placement::narrowGrid(ValueId value) const {
  if (!narrowRanges_.contains(value))
    return {};
  return Grid{narrowRanges_.at(value), ElemKind::Int8};
}

std::optional<Grid> Placement::gridRead(const Node &node, size_t position) const {
  ValueId value = node.operands[position];
  if (std::optional<ElemKind> kind = demandAt(node, position))
    return kind == grid(value)->storage ? grid(value) : narrowGrid(value);
  if (!codeReads_.contains({&node, value}))
    return {};
  return grid(movesCodes(node) ? node.result() : value);
}

} // namespace qc
