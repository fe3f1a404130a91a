#include "qc/Quantization/IoTypes.h"

#include "Blame.h"
#include "qc/Backends/Backend.h"
#include "qc/Graph/Builder.h"
#include "qc/Graph/Ports.h"
#include "qc/Graph/Rewriter.h"
#include "qc/Tensor/Codes.h"
#include "qc/Transforms/Transforms.h"

#include <cmath>
#include <numeric>

namespace qc {
namespace {

Status checkPort(const Type &type, IoType wanted, bool isInput, const QuantizeOptions &options) {
  if (type.kind() != ElemKind::Float32 && type.kind() != ElemKind::Float16)
    return invalidInput("it holds ", type.kind(), ", not floats");
  if (wanted != IoType::Pixels)
    return options.isDynamic ? Status(invalidInput("codes need a profile")) : Status();
  if (!isInput)
    return invalidInput("only an input can take pixels");
  if (!options.pixels)
    return invalidInput("pixels need the normalization that the model was trained with");
  QC_TRY(channelAxisOfImage(type, options.pixels->normalization));
  return {};
}

/// Moves the last axis to `axis`.
Ints lastAxisTo(int axis, int rank) {
  Ints permutation(rank);
  std::iota(permutation.begin(), permutation.end(), 0);
  std::rotate(permutation.begin() + axis, permutation.end() - 1, permutation.end());
  return permutation;
}

Shape withChannelsLast(Shape shape, int axis) {
  std::rotate(shape.begin() + axis, shape.begin() + axis + 1, shape.end());
  return shape;
}

/// The graph with these values for its outputs. Several outputs may have been one value.
Result<Graph> withOutputsAt(const Graph &graph, const ValueIds &values) {
  Graph copy;
  copy.name = graph.name;
  copy.metadata = graph.metadata;
  for (size_t i = 0; i < graph.values().size(); ++i) {
    const Value &value = graph.values()[i];
    const Node *node = graph.producer(static_cast<ValueId>(i));
    if (value.constant)
      copy.addConstant(value.name, *value.constant);
    else if (!node)
      QC_TRY(copy.addInput(value.name, value.type));
    else if (indexOf(node->result()) == i)
      QC_TRY(copy.addNode(graph.specOf(*node)));
  }
  for (size_t i = 0; i < values.size(); ++i)
    QC_TRY(copy.addOutput(graph.outputs()[i].name, values[i]));
  // Drops what only the old outputs needed.
  return Rewriter::run(copy,
                       [](Rewriter &rewriter, const Node &node) { return rewriter.copy(node); });
}

class PortTyper {
public:
  PortTyper(const Graph &graph, const Profile &profile, const QuantizeOptions &options)
      : graph_(graph), uses_(graph), profile_(profile), options_(options) {}

  Result<Graph> run() {
    auto retype = [&](Graph &target, const Value &input) { return addInput(target, input); };
    auto copy = [&](Rewriter &rewriter, const Node &node) -> Status {
      // The codes of a float16 input stand for float32 values already.
      if (node.is("Cast") && graph_.type(node.result()).kind() == ElemKind::Float32 &&
          widened_.contains(node.operands[0])) {
        rewriter.replace(node.result(), widened_.at(node.operands[0]));
        return {};
      }
      return rewriter.copy(node);
    };
    return retypeOutputs(QC_TRY(Rewriter::run(graph_, copy, retype)));
  }

private:
  Result<ValueId> addInput(Graph &target, const Value &input) {
    auto wanted = options_.ioTypes.find(input.name);
    if (wanted == options_.ioTypes.end())
      return target.addInput(input.name, input.type);
    ValueId id = *graph_.findValue(input.name);
    Builder b(target);
    ValueId real =
        wanted->second == IoType::Pixels
            ? QC_TRY(addPixels(target, input))
            : b.dequantize(b.input(
                  input.name, Type(QC_TRY(gridOfInput(id, wanted->second)), input.type.shape())));
    if (input.type.kind() == ElemKind::Float16) {
      widened_[id] = real;
      real = b.op("Cast", {real}, {{"to", "float16"}});
    }
    QC_TRY(b.status());
    return real;
  }

  /// The arithmetic is that of imageToTensor(), so the model gives what it does for floats.
  Result<ValueId> addPixels(Graph &target, const Value &input) const {
    const auto &[means, deviations] = options_.pixels->normalization;
    int axis = QC_TRY(channelAxisOfImage(input.type, options_.pixels->normalization));
    notePixelFormat(target, input.name, *options_.pixels);
    Builder b(target);
    ValueId x = b.input(input.name, withChannelsLast(input.type.shape(), axis), ElemKind::UInt8);
    x = b.op("Cast", {x}, {{"to", "float32"}});
    x = b.sub(x, b.constant(Tensor::of({std::ssize(means)}, means), "pixel_mean"));
    x = b.div(x, b.constant(Tensor::of({std::ssize(deviations)}, deviations), "pixel_deviation"));
    if (axis != input.type.rank() - 1)
      x = b.transpose(x, lastAxisTo(axis, input.type.rank()));
    QC_TRY(b.status());
    return x;
  }

  /// An input that is only rounded keeps those parameters, so the model's results do not change.
  Result<Quantization> gridOfInput(ValueId input, IoType type) const {
    if (graph_.type(input).kind() == ElemKind::Float16)
      for (const Node *reader : uses_.readers(input))
        if (reader->is("Cast"))
          input = reader->result();
    const Node *reader = uses_.soleReader(input);
    return gridFor(graph_, input, reader && reader->is("Quantize") ? reader->result() : input,
                   type);
  }

  /// The parameters of `codes` if it has 8 bits, and otherwise ones that hold all of `real`.
  Result<Quantization> gridFor(const Graph &graph, ValueId real, ValueId codes, IoType type) const {
    Quantization grid;
    const std::string &name = graph.value(real).name;
    if (graph.type(codes).isQuantized() && sizeOf(graph.type(codes).kind()) == 1)
      grid = graph.type(codes).quantization();
    else if (profile_.tensors.contains(name))
      grid = chooseParameters(profile_.tensors.at(name).range, options_.schema);
    else
      return missingRange(name, options_);
    ElemKind storage = type == IoType::UInt8 ? ElemKind::UInt8 : ElemKind::Int8;
    return Quantization::perTensor(storage, grid.scales[0],
                                   grid.offsets[0] - lowestOf(grid.storage) + lowestOf(storage));
  }

  /// Outputs are named apart from values, so each can be pointed at new codes of its own.
  Result<Graph> retypeOutputs(Graph graph) const {
    ValueIds values;
    for (const Output &output : graph.outputs()) {
      ValueId &value = values.emplace_back(output.value);
      if (!options_.ioTypes.contains(output.name) || graph.type(value).isQuantized())
        continue;
      if (graph.type(value).kind() == ElemKind::Float16 && graph.producer(value))
        value = graph.producer(value)->operands[0];
      const Node *last = graph.producer(value);
      ValueId codes = last && last->is("Dequantize") ? last->operands[0] : value;
      Quantization grid = QC_TRY(gridFor(graph, value, codes, options_.ioTypes.at(output.name)));
      value = QC_TRY(graph.addNode({.op = "Quantize", .operands = {value}, .quantization = grid}));
    }
    return withOutputsAt(graph, values);
  }

  const Graph &graph_;
  Uses uses_;
  const Profile &profile_;
  const QuantizeOptions &options_;
  std::map<ValueId, ValueId> widened_;
};

/// Undoes the normalization. Values that are no pixels' are rounded to the nearest.
Result<Tensor> toPixels(const Tensor &image, const Type &type, const Normalization &normalization) {
  int axis = QC_TRY(channelAxisOfImage(type, normalization));
  Tensor pixels(Type(ElemKind::UInt8, withChannelsLast(image.type().shape(), axis)));
  int64_t channels = image.extents()[axis];
  int64_t area = denseStrides(image.extents())[axis];
  std::vector<float> values = image.toVector<float>();
  std::span<uint8_t> bytes = pixels.mutableValues<uint8_t>();
  const auto &[means, deviations] = normalization;
  for (int64_t i = 0; i < image.size(); ++i) {
    int64_t c = i / area % channels;
    float pixel = values[i] * deviations[c % deviations.size()] + means[c % means.size()];
    bytes[(i / area / channels * area + i % area) * channels + c] =
        quantizeValue(pixel, 1, 0, ElemKind::UInt8);
  }
  return pixels;
}

} // namespace

Status checkIoTypes(const Graph &graph, const QuantizeOptions &options) {
  std::map<std::string, ValueId> ports;
  for (const Output &output : graph.outputs())
    ports[output.name] = output.value;
  for (ValueId input : graph.inputs())
    ports[graph.value(input).name] = input;
  for (const auto &[name, type] : options.ioTypes) {
    std::string place = concat("the type of ", quote(name), " cannot be changed");
    if (!ports.contains(name))
      return invalidInput(place, ": the model has no such input or output");
    if (isStateInput(options.states, name) || isStateOutput(options.states, name))
      return invalidInput(place, ": it is a state");
    const Value &value = graph.value(ports.at(name));
    if (value.constant)
      return invalidInput(place, ": it is a constant");
    QC_TRY(
        checkPort(value.type, type, !value.producer && value.name == name, options).within(place));
  }
  return {};
}

Result<Graph> applyIoTypes(Graph graph, const Profile &profile, const QuantizeOptions &options) {
  if (options.ioTypes.empty())
    return graph;
  QC_TRY(checkIoTypes(graph, options));
  Graph typed = QC_TRY(PortTyper(graph, profile, options).run());
  return fitToBackend(QC_TRY(foldQuantization(typed)), *QC_TRY(findTargetBackend(options.backend)));
}

Result<std::vector<Tensor>> adaptInputs(const Graph &floatGraph, const Graph &quantized,
                                        std::span<const Tensor> inputs,
                                        std::span<const StatePair> states) {
  ValueIds before = givenInputs(floatGraph, states);
  ValueIds after = givenInputs(quantized, states);
  std::vector<Tensor> adapted(inputs.begin(), inputs.end());
  // Running the models reports inputs that do not fit.
  for (size_t i = 0; i < std::min({inputs.size(), before.size(), after.size()}); ++i) {
    const Type &was = floatGraph.type(before[i]);
    const Type &is = quantized.type(after[i]);
    if (!isFloat(inputs[i].kind()) || inputs[i].type().rank() != was.rank())
      continue;
    if (std::optional<PixelFormat> format = pixelFormatOf(quantized, after[i])) {
      adapted[i] = QC_TRY(toPixels(inputs[i], was, format->normalization));
    } else if (is.isQuantized()) {
      QC_TRY(is.withShape(inputs[i].type().shape()).verify());
      adapted[i] = quantizeTensor(Tensor::of(inputs[i].extents(), inputs[i].toVector<float>()),
                                  is.quantization());
    }
  }
  return adapted;
}

} // namespace qc
