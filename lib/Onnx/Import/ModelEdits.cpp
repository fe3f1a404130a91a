#include "Import/ModelEdits.h"

#include "Import/NodeImport.h"

#include <cmath>

namespace qc::onnx {
namespace {

Result<Tensor> valueOfConstant(const Operation &operation) {
  AttributeReader reader(operation);
  std::optional<Tensor> value = reader.find<Tensor>("value");
  if (auto real = reader.find<float>("value_float"))
    value = Tensor::scalar(*real);
  if (auto integer = reader.find<int64_t>("value_int"))
    value = Tensor::scalar(*integer);
  if (auto reals = reader.find<Floats>("value_floats"))
    value = Tensor::of({std::ssize(*reals)}, *reals);
  if (auto integers = reader.find<Ints>("value_ints"))
    value = Tensor::of({std::ssize(*integers)}, *integers);
  QC_TRY(reader.typeError());
  if (!value || operation.attributes.size() != 1)
    return unsupported("a Constant node must hold one dense tensor of numbers");
  return *value;
}

template <typename Range>
std::string listNames(const Range &names) {
  constexpr size_t shown = 20;
  std::vector<std::string> quoted;
  for (const std::string &name : names)
    if (quoted.size() < shown)
      quoted.push_back(quote(name));
  std::string rest = names.size() > shown ? concat(" and ", names.size() - shown, " more") : "";
  return names.empty() ? "none" : join(quoted) + rest;
}

Status cutAt(Model &model, const std::vector<std::string> &outputs) {
  std::vector<std::string> names = tensorNames(model);
  std::unordered_set<std::string_view> known(names.begin(), names.end());
  model.outputs.clear();
  for (const std::string &output : outputs) {
    if (!known.contains(output))
      return invalidInput("no tensor is named ", quote(output), "; the model has ",
                          listNames(names));
    model.outputs.push_back({output, Type(), false});
  }
  return {};
}

/// A named dimension that this fixes is added to `dims`, since it has that size in every input.
Status setShape(Port &input, const Extents &extents, DimBindings &dims) {
  Type declared = QC_TRY(input.type);
  Shape wanted = shapeOf(extents);
  bool fits = !input.hasShape || declared.rank() == std::ssize(extents);
  for (int axis = 0; fits && axis < declared.rank(); ++axis) {
    if (!declared.dim(axis).isConstant())
      dims.emplace(declared.dim(axis).parts().name, extents[axis]);
    fits = declared.dim(axis).bind(dims) == wanted[axis];
  }
  if (!fits)
    return invalidInput("shape ", toString(wanted), " does not fit ",
                        toString(bindShape(declared.shape(), dims)));
  input = {input.name, declared.withShape(wanted)};
  return {};
}

Result<Port *> findInput(Model &model, const std::string &name) {
  auto input = std::ranges::find(model.inputs, name, &Port::name);
  if (input != model.inputs.end())
    return &*input;
  std::vector<std::string> names(model.inputs.size());
  std::ranges::transform(model.inputs, names.begin(), &Port::name);
  return invalidInput("no input is named ", quote(name), "; the model has ", listNames(names));
}

/// The values of `given`, repeated as needed. Only floats may be rounded.
Result<Tensor> filled(const Type &type, const Tensor &given) {
  QC_TRY(type.verify());
  std::vector<long double> values = given.toVector<long double>();
  Quantization range{.storage = type.kind(), .isFourBit = isFourBit(type)};
  for (long double value : values)
    if (!isFloat(type.kind()) &&
        (value != std::trunc(value) || value < range.lowestCode() || value > range.highestCode()))
      return invalidInput("the value ", value, " does not fit ", type.kind());
  Tensor tensor(type);
  visitKind(type.kind(), [&]<typename T>(T) {
    std::span<T> elements = tensor.mutableValues<T>();
    for (size_t i = 0; i < elements.size(); ++i)
      elements[i] = static_cast<T>(values[i % values.size()]);
  });
  return tensor;
}

Result<Tensor> valueForInput(Port &input, const Tensor &given, DimBindings &dims) {
  Type declared = QC_TRY(input.type);
  Shape shape = bindShape(declared.shape(), dims);
  if (input.hasShape && !isStatic(shape) && given.type().rank() == 0)
    return invalidInput("one value cannot fill the free shape ", toString(shape),
                        "; fix it with --dim or --shape");
  if (!input.hasShape || !isStatic(shape) ||
      (given.size() != 1 && elementCount(shape) != given.size())) {
    QC_TRY(setShape(input, given.extents(), dims));
    shape = given.type().shape();
  }
  return filled(declared.withShape(shape), given);
}

Status checkDimsExist(const Model &model, const DimRanges &ranges) {
  std::set<std::string> free;
  for (const Port &input : model.inputs)
    if (input.type)
      for (const Dim &dim : input.type->shape())
        dim.collectSymbols(free);
  for (const auto &[name, range] : ranges) {
    if (!free.contains(name))
      return invalidInput("no free dimension is named ", quote(name), "; the inputs have ",
                          listNames(free));
    if (range.lowest < 0)
      return invalidInput("dimension ", quote(name), " cannot be ", range.lowest);
    if (range.lowest > range.highest)
      return invalidInput("dimension ", quote(name), " cannot range from ", range.lowest, " to ",
                          range.highest);
  }
  return {};
}

/// A saved file notes the options that it has absorbed, so that every tool takes the same ones.
/// True if this one is absorbed already. Otherwise it is noted.
Result<bool> isAbsorbed(Model &model, std::string_view option, const std::string &name,
                        const std::string &value) {
  auto [noted, isNew] = model.metadata.emplace(concat("qc.", option, ".", name), value);
  if (noted->second != value)
    return invalidInput(quote(name), " was fixed to ", quote(noted->second),
                        " when this file was made, so it cannot be ", value);
  return !isNew;
}

Result<DimSubstitutions> substitutionsFor(const DimBindings &dims, const DimRanges &ranges) {
  DimSubstitutions replacements(dims.begin(), dims.end());
  for (const auto &[name, range] : ranges) {
    auto fixed = dims.find(name);
    if (fixed != dims.end() && (fixed->second < range.lowest || fixed->second > range.highest))
      return invalidInput("dimension ", quote(name), " is ", fixed->second, ", outside its range ",
                          range.lowest, " to ", range.highest);
    replacements.emplace(name, range.lowest == range.highest ? Dim(range.lowest)
                                                             : Dim::symbol(name, range));
  }
  return replacements;
}

} // namespace

void gatherConstants(Body &model) {
  std::unordered_set<std::string> initialized;
  for (const Initializer &initializer : model.initializers)
    initialized.insert(initializer.name);
  std::erase_if(model.inputs, [&](const Port &input) { return initialized.contains(input.name); });

  auto isConstant = [](const Operation &operation) {
    return operation.op == "Constant" && operation.domain.empty() && operation.outputs.size() == 1;
  };
  for (const Operation &operation : model.operations)
    if (isConstant(operation))
      model.initializers.push_back({operation.outputs.front(), valueOfConstant(operation)});
  std::erase_if(model.operations, isConstant);
}

Status applyOptions(Model &model, const LoadOptions &options) {
  if (!options.outputs.empty())
    QC_TRY(cutAt(model, options.outputs));
  QC_TRY(checkDimsExist(model, options.ranges));
  for (const auto &[name, size] : options.dims)
    if (!QC_TRY(isAbsorbed(model, "dim", name, concat(size))))
      QC_TRY(checkDimsExist(model, {{name, {size, size}}}));
  DimBindings dims = options.dims;
  for (const auto &[name, extents] : options.shapes)
    QC_TRY(setShape(*QC_TRY(findInput(model, name)), extents, dims)
               .within(concat("input ", quote(name))));
  for (const auto &[name, given] : options.constants) {
    constexpr int64_t maxNotedValues = 64;
    if (given.size() <= maxNotedValues &&
        QC_TRY(isAbsorbed(model, "const", name, join(given.toVector<double>(), ","))) &&
        !findInput(model, name))
      continue;
    Port *input = QC_TRY(findInput(model, name));
    model.initializers.push_back(
        {name, QC_TRY(valueForInput(*input, given, dims).within(concat("input ", quote(name))))});
    model.inputs.erase(model.inputs.begin() + (input - model.inputs.data()));
  }
  DimSubstitutions replacements = QC_TRY(substitutionsFor(dims, options.ranges));
  for (Port &input : model.inputs) {
    if (!input.type)
      continue;
    Shape shape = input.type->shape();
    for (Dim &dim : shape)
      dim = dim.substitute(replacements);
    input.type = input.type->withShape(shape);
  }
  return {};
}

std::vector<std::string> tensorNames(const Body &model) {
  std::vector<std::string> names;
  names.reserve(model.inputs.size() + model.operations.size() + model.initializers.size());
  for (const Port &input : model.inputs)
    names.push_back(input.name);
  for (const Operation &operation : model.operations)
    names.insert(names.end(), operation.outputs.begin(), operation.outputs.end());
  for (const Initializer &initializer : model.initializers)
    names.push_back(initializer.name);
  std::erase(names, "");
  return names;
}

} // namespace qc::onnx
