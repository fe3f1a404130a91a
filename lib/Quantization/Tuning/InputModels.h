// What is known of the input of each product that has constant weights.
#pragma once

#include "Tuning/Equalization.h"
#include "qc/Support/Progress.h"

namespace qc {

class InputModels {
public:
  /// The arguments outlive this. Products that read the same rows share their moments.
  InputModels(std::span<const Site> sites, int threads);

  /// Gets ready for add(), and gives the names of the tensors that it wants.
  std::vector<std::string> watch();
  /// See InputMoments::add. Different tensors may come from different threads.
  void add(const std::string &name, const TensorView &view, double share);
  ChannelEvidence evidenceOf(size_t site);

  /// Where no rows were seen, the profile gives the means.
  Status finish(const Equalized &equalized, const Profile &profile, const Progress &progress);
  const InputModel &of(size_t site) const { return models_[shared_[site]]; }

private:
  std::span<const Site> sites_;
  int threads_;
  /// For each site, the first one that reads the same rows.
  std::vector<size_t> shared_;
  std::vector<std::optional<InputMoments>> moments_;
  std::unordered_multimap<std::string, size_t> sitesByInput_;
  std::vector<ChannelPeaks> peaks_;
  std::vector<InputModel> models_;
};

} // namespace qc
