// Reads and writes ONNX models.
#pragma once

#include "qc/Graph/Graph.h"

#include <filesystem>

namespace qc {

class OutputFiles;

/// Changes to a model's interface, made while it is read.
struct LoadOptions {
  /// Sizes for named free dimensions.
  DimBindings dims;
  /// Bounds for named free dimensions.
  DimRanges ranges;
  /// Whole shapes, by input name.
  std::map<std::string, Extents> shapes;
  /// Inputs that become constants. A tensor is converted to its input's kind, and a single value
  /// fills the input's shape.
  std::map<std::string, Tensor> constants;
  /// Tensors to use as the outputs. Nodes that they do not need are never looked at.
  std::vector<std::string> outputs;
  /// If set, asked for an input's value where an operator needs it at once, as Reshape needs its
  /// shape. The input stays, but the graph serves only that value of it. Inputs and outputs
  /// of 4-bit integers are then served too, as bytes.
  std::function<std::optional<Tensor>(const std::string &input)> assumeInput;
  /// If set, told of each file beside the model that holds some of its tensors.
  std::function<void(const std::filesystem::path &)> onExternalFile;
};

/// The model, prepared (see qc/Transforms/Transforms.h). An error names the file.
Result<Graph> loadOnnx(const std::filesystem::path &path, const LoadOptions &options = {});
Result<Graph> parseOnnx(std::string_view bytes, const LoadOptions &options = {});
/// A graph with the model's inputs and nothing else, even if the rest cannot be loaded yet.
Result<Graph> loadOnnxInputs(const std::filesystem::path &path, const LoadOptions &options = {});

/// Protobuf's limit.
inline constexpr int64_t largestOnnxFile = INT32_MAX;

/// Quantized values are spelled with QuantizeLinear and DequantizeLinear.
Result<std::string> serializeOnnx(const Graph &graph);
/// A model larger than `largestFile` keeps its weights in `path` + ".data". Returns the size of
/// both.
Result<int64_t> stageOnnx(const Graph &graph, const std::filesystem::path &path, OutputFiles &files,
                          int64_t largestFile = largestOnnxFile);
/// As stageOnnx(). The files appear whole or not at all.
Status saveOnnx(const Graph &graph, const std::filesystem::path &path);

} // namespace qc
