// Collects the nodes and initializers of a Model, and spells sizes that depend on free dimensions.
#pragma once

#include "Format/Model.h"

#include <functional>

namespace qc::onnx {

class ModelWriter {
public:
  explicit ModelWriter(int64_t opset) : model_{{}, opset}, neededOpset_(opset) {}

  Model &model() { return model_; }
  Names &names() { return names_; }

  int64_t opset() const { return model_.opset; }
  /// If this is more than opset(), the model must be written again.
  int64_t neededOpset() const { return neededOpset_; }
  void needOpset(int64_t opset) { neededOpset_ = std::max(neededOpset_, opset); }

  /// These return the name of the tensor that they make.
  std::string addConstant(const std::string &wantedName, const Tensor &tensor);
  /// An output name is made up if there is none.
  std::string add(Operation operation);
  /// An int64 vector, computed from the shapes of earlier tensors where it is not constant.
  std::string addSizes(const std::string &wantedName, const Shape &sizes);

  /// Lets addSizes() read this tensor's dimensions.
  void offerShape(const std::string &tensor, const Shape &shape);
  /// The nodes that `write` adds, which go into a body and not into the model. Constants stay in
  /// the model, where every body sees them.
  Result<std::vector<Operation>> nested(const std::function<Status()> &write);

private:
  struct KnownSize {
    Dim dim;
    std::string tensor; ///< Has this dimension at `axis`.
    int64_t axis;
    std::string vector; ///< Holds it as its one element, once that is written.
  };

  KnownSize &known(const Dim &dim);
  std::string addSize(const Dim &dim);
  std::string computeSize(const Dim::Parts &parts);

  Model model_;
  int64_t neededOpset_;
  Names names_;
  Names nodeNames_;
  /// By their printed form, which several may share.
  std::multimap<std::string, KnownSize> sizes_;
};

} // namespace qc::onnx
