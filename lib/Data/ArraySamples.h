// The samples in one .npy or .npz file.
#pragma once

#include "Npy.h"

namespace qc {

struct ModelInput {
  std::string name;
  Type type;
};

/// "'image' float32[batch, 3, 224, 224], 'mask' bool[batch]"
std::string describe(std::span<const ModelInput> inputs);

class ArraySamples {
public:
  /// `stack` is SampleOptions::stack. Only headers are read.
  static Result<ArraySamples> openNpy(const std::filesystem::path &path,
                                      std::span<const ModelInput> inputs, bool stack);
  static Result<ArraySamples> openNpz(const std::filesystem::path &path,
                                      std::span<const ModelInput> inputs, bool stack);

  /// At least 1.
  int64_t count() const { return columns_.empty() ? 1 : columns_.front().split.count; }
  Result<std::vector<Tensor>> read(int64_t position);

  /// How an array divides into samples.
  struct Split {
    int64_t count;
    int64_t rowsEach;
    Extents sampleShape;
  };

private:
  /// One input's values in every sample.
  struct Column {
    ModelInput input;
    NpyArray array;
    Split split;
  };

  Status addColumn(const ModelInput &input, std::unique_ptr<ByteSource> bytes, bool stack);

  std::vector<Column> columns_;
};

} // namespace qc
