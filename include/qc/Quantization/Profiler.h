// Runs a float model on samples and records what its tensors hold.
#pragma once

#include "qc/Backends/Runner.h"
#include "qc/Data/SampleSource.h"
#include "qc/Quantization/Profile.h"
#include "qc/Support/Progress.h"

namespace qc {

struct ProfileOptions {
  RunOptions run;
  /// digestOfModelFile() of the file that the graph came from. If empty, digestOfGraph() is used.
  std::string modelDigest;
  /// Copied into the profile.
  std::string imageRecipe;
  /// Records only these, with the same statistics as a whole profile has. Names that it would not
  /// hold are passed over.
  std::optional<std::vector<std::string>> tensors;
  /// Also shown each recorded tensor as it is computed, unless it is empty. Calls for one tensor
  /// come one at a time and in the order of the samples. Those for different tensors may come from
  /// several threads at once. The view ends with the call.
  std::function<void(int64_t sampleIndex, const std::string &name, const TensorView &)> alsoObserve;
  /// Copied into the profile, when the samples are one shard of a run.
  std::optional<ProfileShard> shard;
};

/// Records every float32 input and node result, also in the bodies that some sample reaches. A
/// float16 graph runs in float32. Rewinds `samples` first; having none is an error, unless they are
/// a shard.
Result<Profile> profile(const Graph &graph, SampleSource &samples,
                        const ProfileOptions &options = {}, const Progress &progress = {});

} // namespace qc
