#include "Tuning/InputModels.h"

#include "Products.h"

namespace qc {
namespace {

/// Time and memory grow with the square of a block, so a large model gets smaller ones.
constexpr int64_t largestBlock = 4608;
constexpr int64_t smallestBlock = 72;
constexpr double mostEntries = 0x1p27;

Extents weightsOf(const Site &site) { return site.factor(1).type.extents(); }

int64_t groupsOf(const Site &site) {
  return site.node->is("Conv") ? site.node->attributes.integer("group") : 1;
}

/// Each group has blocks of its own, so the groups share what one product may cost.
int64_t blockOf(const Site &site, int64_t blockSize) {
  return std::max(blockSize / groupsOf(site), std::min(blockSize, 4 * smallestBlock));
}

bool readTheSameRows(const Site &a, const Site &b) {
  Extents ours = weightsOf(a), theirs = weightsOf(b);
  return a.node->op == b.node->op && a.node->attributes == b.node->attributes &&
         std::equal(ours.begin() + 1, ours.end(), theirs.begin() + 1, theirs.end());
}

std::vector<double> meansFromProfile(const Site &site, const Profile &profile,
                                     const ChannelScaling *scaling) {
  auto found = profile.tensors.find(site.factor(0).name);
  std::optional<int> axis = evenlyReadAxis(*site.graph, *site.node);
  if (!axis || found == profile.tensors.end() || found->second.channelAxis != axis)
    return {};
  std::vector<double> channels = found->second.channelMeans();
  if (site.factor(0).type.dim(*axis) != std::ssize(channels))
    return {};
  for (size_t c = 0; scaling && c < channels.size(); ++c)
    channels[c] = (channels[c] - scaling->shifts[c]) * scaling->factors[c];
  Extents weights = weightsOf(site);
  std::vector<double> means;
  for (auto group = channels.begin(); group < channels.end(); group += weights[1])
    for (int64_t tap = 0; tap < product(std::span(weights).subspan(2)); ++tap)
      means.insert(means.end(), group, group + weights[1]);
  return means;
}

} // namespace

InputModels::InputModels(std::span<const Site> sites, int threads)
    : sites_(sites), threads_(threads), moments_(sites.size()), peaks_(sites.size()),
      models_(sites.size()) {
  for (size_t index = 0; index < sites.size(); ++index) {
    const Site &site = sites[index];
    size_t &first = shared_.emplace_back(index);
    if (!site.multipliesRows())
      continue;
    for (auto [other, end] = sitesByInput_.equal_range(site.factor(0).name); other != end; ++other)
      if (readTheSameRows(site, sites[other->second]))
        first = other->second;
    if (first == index)
      sitesByInput_.emplace(site.factor(0).name, index);
  }
}

std::vector<std::string> InputModels::watch() {
  auto entriesWith = [&](int64_t blockSize) {
    int64_t entries = 0;
    for (const auto &[name, index] : sitesByInput_) {
      Extents weights = weightsOf(sites_[index]);
      int64_t depth = product(weights) / weights[0];
      int64_t blocks = ceilDiv(depth, blockOf(sites_[index], blockSize));
      entries += groupsOf(sites_[index]) * depth * ceilDiv(depth, blocks) / 2;
    }
    return static_cast<double>(entries);
  };
  int64_t blockSize = largestBlock;
  while (blockSize > smallestBlock && entriesWith(blockSize) > mostEntries)
    blockSize /= 2;
  std::vector<std::string> names;
  names.reserve(sitesByInput_.size());
  for (const auto &[name, index] : sitesByInput_) {
    moments_[index].emplace(*sites_[index].graph, *sites_[index].node,
                            blockOf(sites_[index], blockSize), threads_);
    names.push_back(name);
  }
  return names;
}

void InputModels::add(const std::string &name, const TensorView &view, double share) {
  for (auto [entry, end] = sitesByInput_.equal_range(name); entry != end; ++entry) {
    const Site &site = sites_[entry->second];
    moments_[entry->second]->add(view, share);
    peaks_[entry->second].add(view, site.channelAxisOf(site.factor(0).type));
  }
}

ChannelEvidence InputModels::evidenceOf(size_t site) {
  std::optional<InputMoments> &moments = moments_[shared_[site]];
  return {peaks_[shared_[site]], moments ? moments->channelVariances() : std::vector<double>()};
}

Status InputModels::finish(const Equalized &equalized, const Profile &profile,
                           const Progress &progress) {
  for (int64_t done = 0; const auto &[name, index] : sitesByInput_) {
    QC_TRY(reportProgress(progress, "modelling inputs", done++, std::ssize(sitesByInput_)));
    auto scaled = equalized.tensors.find(name);
    const ChannelScaling *scaling =
        scaled != equalized.tensors.end() ? &scaled->second.scaling : nullptr;
    if (moments_[index])
      models_[index] = std::move(*moments_[index]).finish(scaling);
    if (models_[index].means.empty())
      models_[index].means = meansFromProfile(sites_[index], profile, scaling);
  }
  moments_.clear();
  return {};
}

} // namespace qc
