// Reads and writes ONNX models.
#pragma once

#include "qc/Graph/Graph.h"

#include <filesystem>

namespace qc {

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
  /// If set, told of each file beside the model that holds some of its tensors.
  std::function<void(const std::filesystem::path &)> onExternalFile;
};

/// The model, prepared (see qc/Transforms/Transforms.h). An error names the file.
Result<Graph> loadOnnx(const std::filesystem::path &path, const LoadOptions &options = {});
Result<Graph> parseOnnx(std::string_view bytes, const LoadOptions &options = {});

/// Quantized values are spelled with QuantizeLinear and DequantizeLinear.
Result<std::string> serializeOnnx(const Graph &graph);
/// The file appears whole or not at all.
Status saveOnnx(const Graph &graph, const std::filesystem::path &path);

} // namespace qc
