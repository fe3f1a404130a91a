// Joins profiles of one model that were taken on different samples.
#pragma once

#include "qc/Quantization/Profile.h"

namespace qc {

/// The result is byte for byte that of one run over all the samples, in whatever order profiles are
/// added. It holds one profile's worth of memory.
class ProfileMerger {
public:
  /// Refuses a profile of another model or image recipe, and a shard that it has had. After an
  /// error the merger is of no more use.
  Status add(const Profile &profile);
  /// Refuses to give a profile that lacks some shards of a run.
  Result<Profile> finish() &&;

private:
  Profile merged_;
  /// The indices that were added, by the digest of a run's samples and its number of shards.
  std::map<std::pair<std::string, int64_t>, std::set<int64_t>> shards_;
};

} // namespace qc
