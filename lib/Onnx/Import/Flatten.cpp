#include "Import/Flatten.h"

#include "Import/ModelEdits.h"
#include "Import/QLinearOps.h"

namespace qc::onnx {
namespace {

/// Functions that call each other can stand for any number of nodes.
constexpr int maxDepth = 64;
constexpr int64_t maxInlinedNodes = 2'000'000;

using Operations = std::vector<Operation>;

/// What names and attribute references mean in one graph, or in one call of a function.
struct Context {
  const Context *outer = nullptr;
  const AttributeValues *arguments = nullptr; ///< Null outside functions.
  int depth = 0;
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
    if (context.depth > maxDepth || (context.arguments && ++inlinedCount_ > maxInlinedNodes))
      return unsupported(describe(operation), ": the model's functions nest too deeply, or stand "
                                              "for too many nodes");
    for (Texts *names : {&operation.inputs, &operation.outputs})
      for (std::string &name : *names)
        name = resolve(name, context);
    resolveReferences(operation.attributes, context);
    if (auto function = model_.functions.find({operation.domain, operation.op});
        function != model_.functions.end())
      return call(function->second, std::move(operation), context.depth, into);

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

  Status call(const Function &function, Operation caller, int depth, Operations &into) {
    if (caller.inputs.size() > function.inputs.size() ||
        caller.outputs.size() > function.outputs.size())
      return invalidInput(describe(caller), ": it has more inputs or outputs than its function");
    caller.attributes.insert(function.defaults.begin(), function.defaults.end());
    caller.inputs.resize(function.inputs.size());
    Context context{nullptr, &caller.attributes, depth + 1};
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
    Context context{&outer, outer.arguments, outer.depth + 1};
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
  int64_t inlinedCount_ = 0;
};

} // namespace

Result<Names> flatten(Model &model) { return Flattener(model).run(); }

} // namespace qc::onnx
