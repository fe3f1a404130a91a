#include "qc/Quantization/ProfileMerger.h"

#include "Statistics.h"

#include "qc/Support/Arithmetic.h"
#include "qc/Support/StandardFloats.h"

namespace qc {
namespace {

RealRange joined(RealRange a, RealRange b) {
  return {std::min(a.min, b.min), std::max(a.max, b.max)};
}

bool hasFiniteValues(const TensorProfile &tensor) {
  return tensor.histogram.total() > 0 || tensor.range != RealRange();
}

/// As in an entry that was written by hand.
bool isOnlyRange(const TensorProfile &tensor) {
  return tensor.histogram.total() == 0 && hasFiniteValues(tensor);
}

std::vector<bool> emptinessOfChannels(const TensorProfile &tensor) {
  std::vector<bool> isEmpty(tensor.channelRanges.size());
  for (int64_t channel : tensor.emptyChannels)
    if (channel >= 0 && channel < std::ssize(isEmpty))
      isEmpty[channel] = true;
  return isEmpty;
}

void takeChannels(TensorProfile &into, const TensorProfile &from) {
  into.channelAxis = from.channelAxis;
  into.channelRanges = from.channelRanges;
  into.channelSums = from.channelSums;
  into.valuesPerChannel = from.valuesPerChannel;
  into.emptyChannels = from.emptyChannels;
}

void joinChannels(TensorProfile &into, const TensorProfile &from) {
  std::vector<bool> wasEmpty = emptinessOfChannels(into), isEmpty = emptinessOfChannels(from);
  into.emptyChannels.clear();
  for (int64_t c = 0; c < std::ssize(isEmpty); ++c) {
    RealRange &range = into.channelRanges[c];
    if (!isEmpty[c])
      range = wasEmpty[c] ? from.channelRanges[c] : joined(range, from.channelRanges[c]);
    else if (wasEmpty[c])
      into.emptyChannels.push_back(c);
  }
  into.valuesPerChannel += from.valuesPerChannel;
  if (into.channelSums.size() != from.channelSums.size())
    into.channelSums.clear();
  for (size_t c = 0; c < into.channelSums.size(); ++c)
    into.channelSums[c] = wrappingAdd(into.channelSums[c], from.channelSums[c]);
}

Status mergeChannels(TensorProfile &into, const TensorProfile &from) {
  if (!into.channelRanges.empty() && !from.channelRanges.empty()) {
    if (into.channelAxis != from.channelAxis ||
        into.channelRanges.size() != from.channelRanges.size())
      return invalidInput("its channels differ from those of an earlier profile");
    joinChannels(into, from);
    return {};
  }
  // Channels that describe only some of the values would mislead.
  auto lacksChannels = [](const TensorProfile &tensor) {
    return tensor.channelRanges.empty() && hasFiniteValues(tensor);
  };
  if (lacksChannels(into) || lacksChannels(from))
    takeChannels(into, {});
  else if (into.channelRanges.empty())
    takeChannels(into, from);
  return {};
}

/// A text that is empty, as in a profile that was written by hand, agrees with any.
bool adopt(std::string &into, const std::string &from) {
  if (into.empty())
    into = from;
  return from.empty() || into == from;
}

} // namespace

Status mergeTensor(TensorProfile &into, const TensorProfile &from) {
  QC_TRY(mergeChannels(into, from));
  bool losesHistogram = isOnlyRange(into) || isOnlyRange(from);
  if (hasFiniteValues(from))
    into.range = hasFiniteValues(into) ? joined(into.range, from.range) : from.range;
  into.histogram.merge(from.histogram);
  if (losesHistogram)
    into.histogram = {};
  into.isReached |= from.isReached;
  return {};
}

Status ProfileMerger::add(const Profile &profile) {
  if (!adopt(merged_.modelDigest, profile.modelDigest))
    return invalidInput("the profile was made for another model: its digest is ",
                        quote(profile.modelDigest), ", and an earlier one's is ",
                        quote(merged_.modelDigest));
  if (!adopt(merged_.imageRecipe, profile.imageRecipe))
    return invalidInput("its images were prepared as ", quote(profile.imageRecipe),
                        ", and an earlier profile's as ", quote(merged_.imageRecipe));
  return guardMemory([&]() -> Status {
    StandardFloats floats;
    if (const std::optional<ProfileShard> &shard = profile.shard;
        shard &&
        !shards_[{shard->samplesDigest, shard->part.count}].insert(shard->part.index).second)
      return invalidInput("shard ", shard->part.index, "/", shard->part.count, " is given twice");
    merged_.sampleCount = saturatingAdd(merged_.sampleCount, profile.sampleCount);
    for (const auto &[name, tensor] : profile.tensors)
      if (auto [entry, isNew] = merged_.tensors.try_emplace(name, tensor); !isNew)
        QC_TRY(mergeTensor(entry->second, tensor).within("tensor " + quote(name)));
    return {};
  });
}

Result<Profile> ProfileMerger::finish() && {
  for (const auto &[run, indices] : shards_) {
    int64_t missing = 1;
    while (indices.contains(missing))
      ++missing;
    if (missing <= run.second)
      return invalidInput("shard ", missing, "/", run.second, " is missing",
                          shards_.size() > 1 ? ", or was taken on other sample files" : "");
  }
  std::erase_if(merged_.tensors, [](const auto &entry) { return !entry.second.isReached; });
  return std::move(merged_);
}

} // namespace qc
