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
};

/// Records every float32 input and node result, also in the bodies that some sample reaches. A
/// float16 graph runs in float32. Rewinds `samples` first; having none is an error.
Result<Profile> profile(const Graph &graph, SampleSource &samples,
                        const ProfileOptions &options = {}, const Progress &progress = {});

} // namespace qc
