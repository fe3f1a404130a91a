// Tensor data that a model keeps in files beside it.
#pragma once

#include "qc/Support/Files.h"

#include <map>

namespace qc::onnx {

class ExternalData {
public:
  using Entries = std::map<std::string, std::string>;

  explicit ExternalData(std::optional<std::filesystem::path> model) : model_(std::move(model)) {}

  /// The bytes that a tensor's "location", "offset" and "length" name.
  Result<FileContents> find(const Entries &entries, int64_t defaultLength);
  /// The files that find() has read.
  std::set<std::filesystem::path> paths() const;

private:
  Result<std::filesystem::path> resolve(const std::string &location) const;

  std::optional<std::filesystem::path> model_;
  std::map<std::string, FileContents> files_;
};

} // namespace qc::onnx
