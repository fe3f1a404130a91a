// What a model's tensors held on sample inputs, and the YAML file that keeps it (docs/profile.md).
#pragma once

#include "qc/Data/Shard.h"
#include "qc/Graph/Graph.h"
#include "qc/Quantization/Histogram.h"

#include <filesystem>

namespace qc {

/// Ranges leave out NaN and infinities. Where there was nothing else, they are [0, 0].
struct TensorProfile {
  RealRange range;
  Histogram histogram; ///< May be empty.
  std::optional<int> channelAxis;
  std::vector<RealRange> channelRanges; ///< One for each index along channelAxis.

  /// Each channel's finite values, summed in units of sumUnit and modulo 2^64, since sums of
  /// integers do not depend on the order of samples. May be empty.
  std::vector<int64_t> channelSums;
  uint64_t valuesPerChannel = 0;
  /// The channels that held no finite value, in order. Merging must not take their [0, 0] as seen.
  std::vector<int64_t> emptyChannels;
  /// False for the input of a body that a shard's samples did not reach. Its values count if those
  /// of another shard do.
  bool isReached = true;

  static constexpr double sumUnit = 0x1p-16;

  /// Empty if there are no sums, or if they may have wrapped around.
  std::vector<double> channelMeans() const;

  bool operator==(const TensorProfile &) const = default;
};

/// Says that a profile covers only one shard of the samples.
struct ProfileShard {
  Shard part;
  /// The same in all shards of one run. See digestOfSampleFiles().
  std::string samplesDigest;

  bool operator==(const ProfileShard &) const = default;
};

struct Profile {
  /// Empty in a profile that any model may use.
  std::string modelDigest;
  int64_t sampleCount = 0;
  /// How images were turned into samples, for people to read.
  std::string imageRecipe;
  std::map<std::string, TensorProfile> tensors;
  std::optional<ProfileShard> shard;

  bool operator==(const Profile &) const = default;
};

/// Identifies a model by its file and those with its external data, so that it is the same under
/// any LoadOptions and in every version of qc. Pass it in ProfileOptions and QuantizeOptions.
Result<std::string> digestOfModelFile(const std::filesystem::path &path,
                                      const std::vector<std::filesystem::path> &dataFiles = {});
/// Identifies a model that has no file, by its ops and constants.
std::string digestOfGraph(const Graph &graph);
/// Identifies samples by their files' names and sizes, which takes no reading.
std::string digestOfSampleFiles(const std::vector<std::filesystem::path> &paths);

/// Refuses a profile that was made for another model. `fileDigest` may be empty.
Status checkProfileIsFor(const Profile &profile, const Graph &graph, const std::string &fileDigest);

/// An error gives the line.
Result<Profile> parseProfile(std::string_view text);
std::string serializeProfile(const Profile &profile);

/// An error names the file.
Result<Profile> loadProfile(const std::filesystem::path &path);
/// The file appears whole or not at all.
Status saveProfile(const Profile &profile, const std::filesystem::path &path);

} // namespace qc
