#include "Import/Schedule.h"

namespace qc::onnx {
namespace {

/// Null for inputs and initializers.
using Producers = std::unordered_map<std::string_view, const Operation *>;
using Operations = std::vector<const Operation *>;

Result<Producers> findProducers(const Body &model) {
  Producers producers;
  for (const Initializer &initializer : model.initializers)
    if (!producers.emplace(initializer.name, nullptr).second)
      return invalidInput("tensor ", quote(initializer.name), " is defined twice");
  for (const Port &input : model.inputs)
    producers.emplace(input.name, nullptr);
  for (const Operation &operation : model.operations)
    for (const std::string &output : operation.outputs)
      if (!output.empty() && !producers.emplace(output, &operation).second)
        return invalidInput(describe(operation), ": tensor ", quote(output), " is defined twice");
  return producers;
}

/// `roots` and what they need, each after its own needs.
Result<Operations> postOrder(const Operations &roots, const Producers &producers) {
  Operations order;
  std::unordered_map<const Operation *, bool> isDone;
  std::vector<std::pair<const Operation *, size_t>> path; // With the next input to look at.
  for (const Operation *root : roots) {
    if (isDone.emplace(root, false).second)
      path.emplace_back(root, 0);
    while (!path.empty()) {
      auto &[operation, next] = path.back();
      if (next == operation->inputs.size() + operation->captures.size()) {
        isDone[operation] = true;
        order.push_back(operation);
        path.pop_back();
        continue;
      }
      const std::string &input = next < operation->inputs.size()
                                     ? operation->inputs[next]
                                     : operation->captures[next - operation->inputs.size()];
      ++next;
      auto producer = producers.find(input);
      if (producer == producers.end() && !input.empty())
        return invalidInput(describe(*operation), ": nothing defines its input ", quote(input));
      if (input.empty() || !producer->second)
        continue;
      auto [state, isNew] = isDone.emplace(producer->second, false);
      if (isNew)
        path.emplace_back(producer->second, 0);
      else if (!state->second)
        return invalidInput(describe(*operation), ": its input ", quote(input), " is on a cycle");
    }
  }
  return order;
}

} // namespace

Result<Operations> schedule(const Body &body, const Texts &outerTensors) {
  Producers producers = QC_TRY(findProducers(body));
  for (const std::string &name : outerTensors)
    producers.emplace(name, nullptr);
  Operations roots;
  for (const Port &output : body.outputs) {
    auto producer = producers.find(output.name);
    if (producer == producers.end())
      return invalidInput("nothing defines the output ", quote(output.name));
    if (producer->second)
      roots.push_back(producer->second);
  }
  Operations needed = QC_TRY(postOrder(roots, producers));
  std::ranges::sort(needed); // Into the file's order: they point into one array.
  return postOrder(needed, producers);
}

} // namespace qc::onnx
