#include "ArraySamples.h"

#include "Conversion.h"
#include "NpzMembers.h"

namespace qc {
namespace {

bool fits(const Extents &extents, const Shape &shape) {
  return std::equal(
      extents.begin(), extents.end(), shape.begin(), shape.end(),
      [](int64_t extent, const Dim &dim) { return !dim.isConstant() || dim == extent; });
}

std::optional<ArraySamples::Split> splitFor(const Extents &array, const Shape &input, bool stack) {
  if (array.size() == input.size() + 1) {
    Extents sample(array.begin() + 1, array.end());
    return fits(sample, input) ? std::optional(ArraySamples::Split{array[0], 1, sample})
                               : std::nullopt;
  }
  if (array.size() != input.size())
    return std::nullopt;
  ArraySamples::Split split{1, 0, array};
  if (!input.empty()) {
    int64_t batch = input[0].isConstant() ? input[0].value() : stack ? 1 : 0;
    if (batch > 0 && array[0] % batch == 0) {
      split = {array[0] / batch, batch, array};
      split.sampleShape[0] = batch;
    }
  }
  return fits(split.sampleShape, input) ? std::optional(split) : std::nullopt;
}

} // namespace

std::string describe(std::span<const ModelInput> inputs) {
  std::vector<std::string> parts;
  for (const ModelInput &input : inputs)
    parts.push_back(concat(quote(input.name), " ", input.type));
  return parts.empty() ? "none" : join(parts);
}

Status ArraySamples::addColumn(const ModelInput &input, std::unique_ptr<ByteSource> bytes,
                               bool stack) {
  NpyArray array = QC_TRY(NpyArray::open(std::move(bytes)));
  std::optional<Split> split = splitFor(array.extents(), input.type.shape(), stack);
  if (!split)
    return invalidInput("shape ", toString(shapeOf(array.extents())), " does not fit input ",
                        describe({&input, 1}));
  if (split->count == 0)
    return invalidInput("it is a stack of no samples");
  // Only the file's size bounds the count, and empty rows take none.
  if (split->count > 1 && std::ranges::count(split->sampleShape, 0) > 0)
    return invalidInput("it is a stack of empty samples");
  if (!columns_.empty() && split->count != count())
    return invalidInput("it holds ", split->count, " samples, and array ",
                        quote(columns_.front().input.name), " holds ", count());
  if (array.kind() == ElemKind::UInt8 && isFloat(input.type.kind()))
    return invalidInput("it holds uint8, which is usually raw pixels, for input ",
                        describe({&input, 1}), "; save the normalized values as floats");
  columns_.push_back({input, std::move(array), *split});
  return {};
}

Result<ArraySamples> ArraySamples::openNpy(const std::filesystem::path &path,
                                           std::span<const ModelInput> inputs, bool stack) {
  if (inputs.size() != 1)
    return invalidInput("a .npy file serves a model with one input; use .npz for the inputs ",
                        describe(inputs));
  ArraySamples samples;
  QC_TRY(samples.addColumn(inputs[0], QC_TRY(openFileBytes(path)), stack));
  return samples;
}

Result<ArraySamples> ArraySamples::openNpz(const std::filesystem::path &path,
                                           std::span<const ModelInput> inputs, bool stack) {
  auto members = QC_TRY(openNpzMembers(path));
  auto wrongName = [&](std::string_view problem, const std::string &name) {
    return invalidInput(problem, quote(name), "; the model's inputs are ", describe(inputs));
  };
  std::set<std::string> inputNames;
  for (const ModelInput &input : inputs)
    inputNames.insert(input.name);
  for (const auto &member : members)
    if (!inputNames.contains(member.first))
      return wrongName("it has an unknown array ", member.first);

  ArraySamples samples;
  for (const ModelInput &input : inputs) {
    if (!members.contains(input.name))
      return wrongName("it has no array ", input.name);
    QC_TRY(samples.addColumn(input, std::move(members[input.name]), stack)
               .within("array " + quote(input.name)));
  }
  return samples;
}

Result<std::vector<Tensor>> ArraySamples::read(int64_t position) {
  std::vector<Tensor> tensors;
  for (auto &[input, array, split] : columns_) {
    std::string place = "input " + quote(input.name);
    Tensor rows =
        QC_TRY(array.readRows(position * split.rowsEach, split.sampleShape).within(place));
    tensors.push_back(QC_TRY(convertTo(input.type, rows).within(place)));
  }
  return tensors;
}

} // namespace qc
