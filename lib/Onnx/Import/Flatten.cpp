#include "Import/Flatten.h"

#include "Import/ModelEdits.h"
#include "Import/QLinearOps.h"
#include "qc/Support/Limits.h"

namespace qc::onnx {
namespace {

using Operations = std::vector<Operation>;

/// What names and attribute references mean in one graph, or in one call of a function.
struct Context {
  const Context *outer = nullptr;
  const AttributeValues *arguments = nullptr; ///< Null outside functions.
  std::unordered_map<std::string, std::string> renamed;
};

void addCaptures(const Body &body, std::set<std::string> &captures) {
  std::vector<std::string> names = tensorNames(body);
  std::unordered_set<std::string_view> own(names.begin(), names.end());
  auto read = [&](const std::string &name) {
    if (!name.empty() && !own.contains(name))
      captures.insert(name);
  };
  for (const Operation &operation : body.operations) {
    std::ranges::for_each(operation.inputs, read);
    std::ranges::for_each(operation.captures, read);
  }
  std::ranges::for_each(body.outputs, read, &Port::name);
}

/// Counts the nodes that calls stand for, before any is made.
class InlinedCounter {
public:
  explicit InlinedCounter(const Model &model) : model_(model) {}

  Result<int64_t> count(const Operations &operations, int depth = 0, bool isInlined = false) {
    int64_t total = 0;
    for (const Operation &operation : operations) {
      if (depth > limits::maxNesting)
        return unsupported(describe(operation), ": graphs and functions nest past the limit of ",
                           limits::maxNesting);
      total += isInlined + QC_TRY(countWithin(operation, depth + 1, isInlined));
      if (total > limits::maxInlinedNodes)
        return unsupported(describe(operation), ": functions stand for more than the limit of ",
                           limits::maxInlinedNodes, " nodes");
    }
    return total;
  }

private:
  Result<int64_t> countWithin(const Operation &operation, int depth, bool isInlined) {
    auto called = model_.functions.find({operation.domain, operation.op});
    if (called != model_.functions.end()) {
      // By depth too, so that each way to reach a function is checked against the limit.
      std::pair key{&called->second, depth};
      if (!counts_.contains(key))
        counts_.emplace(key, QC_TRY(count(called->second.operations, depth, true)));
      return counts_.at(key);
    }
    int64_t total = 0;
    for (const auto &[name, value] : operation.attributes)
      if (const auto *body = std::get_if<Subgraph>(&value))
        total += QC_TRY(count((*body)->operations, depth, isInlined));
    return total;
  }

  const Model &model_;
  std::map<std::pair<const Function *, int>, int64_t> counts_;
};

class Flattener {
public:
  explicit Flattener(Model &model) : model_(model) {}

  Result<Names> run() {
    for (const std::string &name : tensorNames(model_))
      names_.reserve(name);
    for (Operation &operation : std::exchange(model_.operations, {}))
      QC_TRY(add(std::move(operation), {}, model_.operations));
    gatherConstants(model_);
    return std::move(names_);
  }

private:
  /// A function sees nothing but its own tensors, so any other name stays undefined.
  std::string resolve(const std::string &name, const Context &context) {
    if (auto found = context.renamed.find(name); found != context.renamed.end())
      return found->second;
    if (context.outer)
      return resolve(name, *context.outer);
    return context.arguments && !name.empty() ? names_.fresh(name) : name;
  }

  void declare(const Texts &names, Context &context) {
    for (const std::string &name : names)
      if (!name.empty() && !context.renamed.contains(name))
        context.renamed[name] = names_.fresh(name);
  }

  static void resolveReferences(AttributeValues &attributes, const Context &context) {
    for (auto &[name, value] : std::exchange(attributes, {})) {
      const auto *reference = std::get_if<AttributeReference>(&value);
      if (!reference || !context.arguments)
        attributes[name] = std::move(value);
      else if (auto given = context.arguments->find(reference->name);
               given != context.arguments->end())
        attributes[name] = std::holds_alternative<Subgraph>(given->second)
                               ? unsupported("a graph cannot be passed to a function")
                               : given->second;
    }
  }

  Status add(Operation operation, const Context &context, Operations &into) {
    for (Texts *names : {&operation.inputs, &operation.outputs})
      for (std::string &name : *names)
        name = resolve(name, context);
    resolveReferences(operation.attributes, context);
    if (auto function = model_.functions.find({operation.domain, operation.op});
        function != model_.functions.end())
      return call(function->second, std::move(operation), into);

    std::set<std::string> captures;
    for (auto &[name, value] : operation.attributes)
      if (auto *body = std::get_if<Subgraph>(&value)) {
        *body = std::make_shared<const Body>(QC_TRY(flattened(**body, context)));
        addCaptures(**body, captures);
      }
    operation.captures.assign(captures.begin(), captures.end());
    addWithoutQLinear(std::move(operation), model_.opset, names_, into);
    return {};
  }

  Status call(const Function &function, Operation caller, Operations &into) {
    if (caller.inputs.size() > function.inputs.size() ||
        caller.outputs.size() > function.outputs.size())
      return invalidInput(describe(caller), ": it has more inputs or outputs than its function");
    caller.attributes.insert(function.defaults.begin(), function.defaults.end());
    caller.inputs.resize(function.inputs.size());
    Context context{nullptr, &caller.attributes};
    for (size_t i = 0; i < caller.inputs.size(); ++i)
      context.renamed[function.inputs[i]] = caller.inputs[i];
    for (size_t i = 0; i < caller.outputs.size(); ++i)
      if (auto [entry, isNew] = context.renamed.emplace(function.outputs[i], caller.outputs[i]);
          isNew && caller.outputs[i].empty())
        context.renamed.erase(entry);
      else if (!isNew && !caller.outputs[i].empty())
        into.push_back({"Identity", {entry->second}, {}, {caller.outputs[i]}});
    for (const Operation &operation : function.operations)
      declare(operation.outputs, context);
    for (Operation operation : function.operations) {
      if (!caller.name.empty())
        operation.name =
            concat(caller.name, "/", operation.name.empty() ? operation.op : operation.name);
      QC_TRY(add(std::move(operation), context, into));
    }
    return {};
  }

  Result<Body> flattened(Body body, const Context &outer) {
    Context context{&outer, outer.arguments};
    declare(tensorNames(body), context);
    for (std::vector<Port> *ports : {&body.inputs, &body.outputs})
      for (Port &port : *ports)
        port.name = resolve(port.name, context);
    for (Initializer &initializer : body.initializers)
      initializer.name = resolve(initializer.name, context);
    for (Operation &operation : std::exchange(body.operations, {}))
      QC_TRY(add(std::move(operation), context, body.operations));
    gatherConstants(body);
    std::ranges::move(std::exchange(body.initializers, {}),
                      std::back_inserter(model_.initializers));
    return body;
  }

  Model &model_;
  Names names_;
};

} // namespace

Result<Names> flatten(Model &model) {
  QC_TRY(InlinedCounter(model).count(model.operations));
  return Flattener(model).run();
}

} // namespace qc::onnx
