// Samples from .npy, .npz, JPEG and PNG files, and ONNX test data (docs/samples.md).
#pragma once

#include "qc/Data/Images.h"
#include "qc/Data/SampleSource.h"
#include "qc/Data/Shard.h"
#include "qc/Graph/States.h"

#include <filesystem>

namespace qc {

struct SampleOptions {
  /// Takes each row of an array as a sample where the model's batch is free.
  bool stack = false;
  /// Lets NaN and infinities through. They would spoil a calibration.
  bool allowNonFinite = false;
  /// Without these, images are refused: a guessed normalization gives wrong ranges silently.
  std::optional<ImageOptions> images;
  /// Samples do not hold the inputs that these feed.
  std::vector<StatePair> states;
  /// Gives and decodes only this stretch of the samples, which may be empty. Streams stay whole.
  Shard shard;
  /// Lets `images` pass where all samples are arrays, which it does not apply to.
  bool imagesAreOptional = false;
};

class SampleFiles : public SampleSource {
public:
  /// The files of all shards, in order.
  virtual std::vector<std::filesystem::path> paths() const = 0;
  /// How many entries of the folder it passes over, hidden ones aside.
  virtual int64_t skippedCount() const = 0;
};

/// `path` is a file, or a folder that is read in name order. The shapes of all arrays are checked
/// at once, and contents as they are read. Every error names the file. The result does not refer to
/// `graph`.
Result<std::unique_ptr<SampleFiles>> openSamples(const std::filesystem::path &path,
                                                 const Graph &graph,
                                                 const SampleOptions &options = {});

/// Whether the extension is one that openSamples() reads, in either case.
bool hasSampleExtension(const std::filesystem::path &path);

} // namespace qc
