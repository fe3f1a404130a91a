// Works back from the outputs, so each value is placed knowing what all its readers need.
#include "Placement.h"

#include "Products.h"

#include "qc/Transforms/Transforms.h"

#include <array>
#include <limits>

namespace qc {
namespace {

/// How much coarser a product's input may get for the sake of sharing parameters. It costs about as
/// much as the second rounding that it saves.
constexpr double sharingTolerance = 1.5;

constexpr double anyLoss = std::numeric_limits<double>::infinity();

/// How much coarser than a product's own codes those may be that its input is computed from.
constexpr double coarserSourceTolerance = 3;

/// Only a Concat has more, and it moves its codes.
constexpr size_t mostRoundedOperands = 5;

double widthOf(RealRange range) {
  return std::max<double>(range.max, 0) - std::min(range.min, 0.0F);
}

double stepOf(const Grid &grid) {
  return std::max<double>(widthOf(grid.range) / (grid.storage == ElemKind::Int8 ? 255 : 65535),
                          smallestScale);
}

} // namespace

Placement::Need Placement::Need::of(const Grid &grid) {
  return {stepOf(grid), grid.storage == ElemKind::Int16};
}

bool Placement::Need::isMetBy(const Grid &grid) const {
  return stepOf(grid) <= coarserSourceTolerance * step;
}

void Placement::Need::add(const Need &other) {
  step = std::min(step, other.step);
  isWide |= other.isWide;
}

ElemKind Placement::storageFor(const Need &need) const {
  return need.isWide ? ElemKind::Int16 : demands_->storage;
}

Placement::Placement(const Graph &graph, const Demands &demands, const Recipe &recipe)
    : graph_(&graph), demands_(&demands), ranges_(graph, recipe), codeReaders_(demands.codeReaders),
      codeGivers_(demands.codeGivers), groupOfValue_(graph.values().size()),
      needs_(graph.values().size()), isServed_(graph.values().size()) {}

Result<Placement> Placement::choose(const Graph &graph, const Demands &demands,
                                    const Recipe &recipe) {
  Placement placement(graph, demands, recipe);
  // A graph only grows, so a value comes before every result that depends on it.
  for (size_t i = graph.values().size(); i-- > 0;) {
    auto value = static_cast<ValueId>(i);
    bool isCache = demands.caches.contains(value);
    if (isCache && graph.producer(value)->is("Cast"))
      placement.cacheCasts_.insert(graph.producer(value));
    if (graph.type(value).kind() == ElemKind::Float32)
      QC_TRY(placement.place(value, placement.ranges_.uses().isOutput(value) && !isCache));
  }
  return placement;
}

Status Placement::place(ValueId value, bool isExactOutput) {
  if (isInsideChain(value)) {
    needs_[indexOf(value)] = needs_[indexOf(ranges_.uses().soleReader(value)->result())];
    return {};
  }
  std::set<ElemKind> kinds;
  std::vector<const Node *> others;
  for (const Node *reader : ranges_.uses().readers(value)) {
    if (std::optional<ElemKind> kind = demandFor(*reader, value))
      kinds.insert(*kind);
    else if (!cacheCasts_.contains(reader))
      others.push_back(reader);
  }
  for (const Node *reader : others)
    if (!kinds.empty() && mustMoveCodes(*reader))
      kinds.insert(grid(reader->result())->storage);
  if (!kinds.empty())
    QC_TRY(placeForDemands(value, kinds));
  else if (!isExactOutput)
    placeForMovers(value);

  Need &need = needs_[indexOf(value)] = kinds.empty() ? Need{anyLoss} : Need::of(*grid(value));
  if (isExactOutput)
    need.add({});
  for (const Node *reader : others)
    need.add(offerCodes(value, *reader));
  QC_TRY(placeForProducer(value, others));
  isServed_[indexOf(value)] = grid(value) && need.isMetBy(*grid(value));
  return {};
}

/// Gives codes to a value that no reader has got any for, if its producer or a mover insists.
Status Placement::placeForProducer(ValueId value, std::span<const Node *const> readers) {
  Need &need = needs_[indexOf(value)];
  const Node *producer = graph_->producer(value);
  if (demands_->codeSeekers.contains(producer) && need.step > 0) {
    codeReaders_.insert(producer);
    codeGivers_.insert(producer);
  }
  bool isGiven = codeGivers_.contains(producer);
  if (!grid(value) && (isGiven || std::ranges::any_of(readers, [&](const Node *node) {
                         return mustMoveCodes(*node);
                       }))) {
    ElemKind storage = storageFor(need);
    addGroup(value, {QC_TRY(ranges_.toCover(value, storage, need.step == 0)), storage});
    for (const Node *reader : readers)
      offerCodes(value, *reader);
  }
  if (isGiven)
    need = Need::of(*grid(value));
  return {};
}

/// A chain of functions is rounded only at its ends, as one table is.
bool Placement::isInsideChain(ValueId value) const {
  auto isLink = [&](const Node *node) {
    return codeReaders_.contains(node) && isFunctionOfOneValue(*node);
  };
  return isLink(graph_->producer(value)) && isLink(ranges_.uses().soleReader(value));
}

Status Placement::placeForDemands(ValueId value, const std::set<ElemKind> &kinds) {
  // Comparing or ranking values that were clipped would find them equal.
  bool keepsEnds = std::ranges::any_of(ranges_.uses().readers(value), [&](const Node *reader) {
    return codeReaders_.contains(reader) && !forgivesRounding(*reader);
  });
  ElemKind widest = *kinds.rbegin();
  addGroup(value, {QC_TRY(ranges_.toCover(value, widest, keepsEnds)), widest});
  // TopK's values are some of its operand's codes.
  if (const Node *reader = ranges_.uses().soleReader(value); reader && reader->is("TopK"))
    merge(std::array{groupOf(value), groupOf(reader->result())}, anyLoss);
  if (kinds.size() > 1)
    narrowRanges_[value] = QC_TRY(ranges_.toCover(value, ElemKind::Int8, keepsEnds));
  return {};
}

/// Rounding commutes with moving, so a value that is only moved into codes can be codes itself.
void Placement::placeForMovers(ValueId value) {
  std::vector<size_t> groups;
  double tolerance = sharingTolerance;
  for (const Node *reader : ranges_.uses().readers(value)) {
    if (cacheCasts_.contains(reader))
      continue;
    if (!movesCodes(*reader))
      return;
    groups.push_back(groupOf(reader->result()));
    // The value will be rounded once for all of them anyway.
    if (codeReaders_.contains(reader) && !reader->is("Concat"))
      tolerance = anyLoss;
  }
  if (!groups.empty() && merge(groups, tolerance))
    groupOfValue_[indexOf(value)] = groups.front();
}

/// What is only clamped takes the parameters of the result, which then needs no second rounding.
void Placement::addGroup(ValueId value, Grid grid) {
  if (std::optional<ValueId> clamped = ranges_.clamped(value); clamped && this->grid(*clamped)) {
    groupOfValue_[indexOf(value)] = groupOf(*clamped);
    return;
  }
  groupOfValue_[indexOf(value)] = groups_.size();
  groups_.push_back({grid, widthOf(grid.range), groups_.size()});
}

/// Lets a reader that did not ask for codes read them, if they are fine enough for all that follows
/// from its result. Returns what it needs of the value.
Placement::Need Placement::offerCodes(ValueId value, const Node &reader) {
  bool hasCodes = groupOfValue_[indexOf(value)].has_value();
  Need need = needs_[indexOf(reader.result())];
  if (movesCodes(reader)) {
    if (hasCodes)
      merge(std::array{groupOf(value), groupOf(reader.result())}, sharingTolerance);
    if (!codeReaders_.contains(&reader) && !(hasCodes && codesServe(value, reader)))
      return {};
    codeReads_.emplace(&reader, value);
    return need;
  }
  if (!forgivesRounding(reader) || demands_->floatNodes.contains(&reader))
    return {};
  if (need.step > 0)
    need.step /= ranges_.gainOf(reader, value);
  if (hasCodes && !graph_->constant(value) && need.isMetBy(*grid(value)))
    codeReads_.emplace(&reader, value);
  return need;
}

std::optional<ElemKind> Placement::demandAt(const Node &node, size_t position) const {
  if (codeReaders_.contains(&node)) {
    if (movesCodes(node) || !isRoundedOperand(*graph_, node, position) ||
        isInsideChain(node.operands[position]))
      return {};
    return storageFor(needs_[indexOf(node.result())]);
  }
  auto found = demands_->integerProducts.find(&node);
  bool isWeights =
      position == 1 && node.op->rule == QuantRule::Multiplies && graph_->constant(node.operands[1]);
  if (found == demands_->integerProducts.end() || position >= factorCount(node) || isWeights)
    return {};
  return found->second;
}

std::optional<ElemKind> Placement::demandFor(const Node &node, ValueId value) const {
  if (movesCodes(node))
    return {};
  for (size_t position = 0; position < std::min(node.operands.size(), mostRoundedOperands);
       ++position)
    if (node.operands[position] == value && demandAt(node, position))
      return demandAt(node, position);
  return {};
}

bool Placement::movesCodes(const Node &node) const {
  // A second result, such as TopK's indices, would show the ties that rounding makes.
  return node.op->rule == QuantRule::PassesThrough && node.results.size() == 1 &&
         !demands_->floatNodes.contains(&node) && isServed_[indexOf(node.result())];
}

/// Codes of another group serve through a Rescale: if they have more bits, and in a Concat if they
/// are finer than its own.
bool Placement::codesServe(ValueId value, const Node &mover) const {
  Grid from = *grid(value);
  Grid to = *grid(mover.result());
  if (from.storage != to.storage)
    return from.storage > to.storage && stepOf(from) <= stepOf(to) / 4;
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
bool Placement::merge(std::span<const size_t> groups, double tolerance) {
  Group merged = groups_[groups.front()];
  RealRange &range = merged.grid.range;
  for (size_t index : groups) {
    const Group &group = groups_[index];
    if (group.grid.storage != merged.grid.storage)
      return false;
    range = {std::min(range.min, group.grid.range.min), std::max(range.max, group.grid.range.max)};
    merged.finest = std::min(merged.finest, group.finest);
  }
  if (widthOf(range) > tolerance * merged.finest)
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

bool Placement::isRoundedForAll(ValueId value) const {
  const Node *producer = graph_->producer(value);
  return grid(value) && producer &&
         (codeGivers_.contains(producer) ||
          (demands_->caches.contains(value) && movesCodes(*producer)));
}

std::optional<Grid> Placement::gridRead(const Node &node, size_t position) const {
  ValueId value = node.operands[position];
  if (std::optional<ElemKind> kind = demandAt(node, position))
    return kind == ElemKind::Int8 && narrowGrid(value) ? narrowGrid(value) : grid(value);
  if (!codeReads_.contains({&node, value}))
    return {};
  // The integer Concat of other runtimes rescales by itself.
  bool rescales = demands_->codeSeekers.contains(&node) && codeReaders_.contains(&node);
  return grid(movesCodes(node) && !rescales ? node.result() : value);
}

} // namespace qc
