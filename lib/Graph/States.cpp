#include "qc/Graph/States.h"

namespace qc {
namespace {

Result<size_t> positionOf(std::string_view role, const std::string &name,
                          const std::vector<std::string> &names) {
  auto found = std::ranges::find(names, name);
  if (found != names.end())
    return static_cast<size_t>(found - names.begin());
  std::vector<std::string> quoted(names.size());
  std::ranges::transform(names, quoted.begin(), quote);
  return invalidInput("there is no ", role, " ", quote(name), " for a state; there are ",
                      join(quoted));
}

Result<std::vector<int>> growingAxes(const Type &output, const Type &input) {
  Error mismatch = invalidInput(output, " does not fit ", input);
  if (output.rank() != input.rank() || output.withShape(input.shape()) != input)
    return mismatch;
  std::vector<int> axes;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (output.dim(axis) == input.dim(axis))
      continue;
    if (input.dim(axis).parts().form != Dim::Form::Symbol)
      return mismatch;
    axes.push_back(axis);
  }
  return axes;
}

} // namespace

Result<std::vector<StateLink>> linkStates(const Graph &graph, const std::vector<StatePair> &pairs) {
  std::vector<std::string> inputs;
  for (ValueId input : graph.inputs())
    inputs.push_back(graph.value(input).name);
  std::vector<std::string> outputs;
  for (const Output &output : graph.outputs())
    outputs.push_back(output.name);

  std::vector<StateLink> links;
  for (const StatePair &pair : pairs) {
    StateLink link{QC_TRY(positionOf("output", pair.output, outputs)),
                   QC_TRY(positionOf("input", pair.input, inputs))};
    if (std::ranges::count(links, link.input, &StateLink::input) != 0)
      return invalidInput("two states feed the input ", quote(pair.input));
    link.growingAxes =
        QC_TRY(growingAxes(graph.type(graph.outputs()[link.output].value),
                           graph.type(graph.inputs()[link.input]))
                   .within(concat("state ", quote(pair.output), " to ", quote(pair.input))));
    links.push_back(link);
  }
  return links;
}

} // namespace qc
