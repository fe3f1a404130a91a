#include "Tuning/Seeds.h"

#include "OutputParts.h"
#include "Tuning/Views.h"
#include "qc/Graph/Ports.h"

#include <cmath>

namespace qc {

Seeds::Seeds(const Graph &graph, const std::vector<StatePair> &states) {
  std::set<std::string> given;
  for (ValueId input : givenInputs(graph, states))
    for (const Dim &dim : givenTypes_.emplace_back(graph.type(input)).shape())
      dim.collectSymbols(given);
  for (auto [output, value, isMoved] : findOutputParts(graph)) {
    if (const Node *last = graph.producer(value); last && last->is("Cast"))
      value = last->operands[0];
    const Value &part = graph.value(value);
    std::set<std::string> needed;
    for (const Dim &dim : part.type.shape())
      dim.collectSymbols(needed);
    if (part.type.kind() == ElemKind::Float32 && std::ranges::includes(given, needed) &&
        parts_.emplace(part.name, part.type).second)
      names_.push_back(part.name);
  }
}

void Seeds::add(const std::string &name, const TensorView &view) {
  auto found = parts_.find(name);
  if (found == parts_.end())
    return;
  Floats values;
  copyWithAxisLast(view, static_cast<int>(view.extents.size()) - 1, values);
  Tensor tensor = Tensor::of(view.extents, values);
  found->second.energies.add(tensor, tensor);
  ++found->second.sampleCount;
}

std::vector<Tensor> Seeds::draw(std::span<const Tensor> sample, std::mt19937 &random) const {
  DimBindings sizes;
  for (size_t i = 0; i < givenTypes_.size(); ++i)
    for (int axis = 0; axis < givenTypes_[i].rank(); ++axis)
      sizes.emplace(givenTypes_[i].dim(axis).parts().name, sample[i].type().dim(axis).value());
  std::vector<Tensor> seeds;
  for (const std::string &name : names_) {
    const auto &[type, energies, sampleCount] = parts_.at(name);
    double variation = energies.variation() / sampleCount;
    auto size = static_cast<float>(std::isnormal(variation) ? 1 / std::sqrt(variation) : 0);
    Tensor &seed = seeds.emplace_back(type.withShape(bindShape(type.shape(), sizes)));
    for (float &value : seed.mutableValues<float>())
      value = random() % 2 == 0 ? size : -size;
  }
  return seeds;
}

} // namespace qc
