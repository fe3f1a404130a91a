#include "Export/ModelWriter.h"

#include "qc/Support/Limits.h"

namespace qc::onnx {

std::string ModelWriter::addConstant(const std::string &wantedName, const Tensor &tensor) {
  model_.initializers.push_back({names_.fresh(wantedName), tensor});
  return model_.initializers.back().name;
}

std::string ModelWriter::add(Operation operation) {
  if (operation.outputs.empty())
    operation.outputs = {names_.fresh(operation.op)};
  if (!operation.name.empty())
    operation.name = nodeNames_.fresh(operation.name);
  model_.operations.push_back(std::move(operation));
  return model_.operations.back().outputs.front();
}

std::string ModelWriter::addSizes(const std::string &wantedName, const Shape &sizes) {
  if (isStatic(sizes))
    return addConstant(wantedName, Tensor::of({std::ssize(sizes)}, extentsOf(sizes)));
  Operation joined{"Concat", {}, {{"axis", int64_t{0}}}, {names_.fresh(wantedName)}};
  for (const Dim &size : sizes)
    joined.inputs.push_back(addSize(size));
  return add(std::move(joined));
}

void ModelWriter::offerShape(const std::string &tensor, const Shape &shape) {
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis].isConstant())
      continue;
    if (KnownSize &size = known(shape[axis]); size.tensor.empty()) {
      size.tensor = tensor;
      size.axis = axis;
    }
  }
}

Result<std::vector<Operation>> ModelWriter::nested(const std::function<Status()> &write) {
  std::vector<Operation> outer = std::exchange(model_.operations, {});
  std::multimap<std::string, KnownSize> outerSizes = sizes_;
  QC_TRY(write());
  sizes_ = std::move(outerSizes);
  return std::exchange(model_.operations, std::move(outer));
}

ModelWriter::KnownSize &ModelWriter::known(const Dim &dim) {
  std::string key = concat(dim);
  for (auto [entry, end] = sizes_.equal_range(key); entry != end; ++entry)
    if (entry->second.dim == dim)
      return entry->second;
  return sizes_.emplace(key, KnownSize{dim})->second;
}

std::string ModelWriter::addSize(const Dim &dim) {
  KnownSize &size = known(dim);
  if (!size.vector.empty())
    return size.vector;
  if (dim.isConstant())
    size.vector = addSizes("size", {dim});
  else if (!size.tensor.empty())
    size.vector = add({"Gather", {add({"Shape", {size.tensor}}), addSize(size.axis)}});
  else
    size.vector = computeSize(dim.parts());
  return size.vector;
}

std::string ModelWriter::computeSize(const Dim::Parts &parts) {
  static const std::map<Dim::Form, std::string> ops = {{Dim::Form::Add, "Add"},
                                                       {Dim::Form::Mul, "Mul"},
                                                       {Dim::Form::FloorDiv, "Div"},
                                                       {Dim::Form::Min, "Min"},
                                                       {Dim::Form::Max, "Max"}};
  if (parts.form != Dim::Form::FloorDiv || parts.lhs.isNonNegative())
    return add({ops.at(parts.form), {addSize(parts.lhs), addSize(parts.rhs)}});
  // Div rounds toward zero, which is down once the dividend is moved above zero.
  Dim shift = limits::maxTensorElements;
  std::string moved = add({"Div", {addSize(parts.lhs + parts.rhs * shift), addSize(parts.rhs)}});
  return add({"Sub", {moved, addSize(shift)}});
}

} // namespace qc::onnx
