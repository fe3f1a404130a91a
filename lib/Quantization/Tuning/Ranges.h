// The range of each tensor of an equalized graph.
#pragma once

#include "Tuning/Study.h"
#include "qc/Quantization/Quantizer.h"

namespace qc {

/// Rough figures, for where no gradient tells better.
struct Spread {
  double meanSquare;
  /// Of the values other than zero, and their share.
  double meanMagnitude;
  double nonZeroShare;
  double nonZeroCount;
};

class Ranges {
public:
  /// The arguments outlive this.
  Ranges(const Profile &profile, const Equalized &equalized, const Study &study,
         const QuantizeOptions &options);

  bool knows(const std::string &name) const { return find(name) != nullptr; }
  /// What codes of this kind should cover. An error names a tensor that the profile lacks.
  Result<RealRange> rangeOf(const std::string &name, ElemKind storage) const;
  Result<RealRange> wholeRangeOf(const std::string &name) const;
  /// Nothing without a histogram.
  std::optional<Spread> spreadOf(const std::string &name) const;

private:
  const TensorProfile *find(const std::string &name) const;
  RealRange choose(const std::string &name, ElemKind storage) const;

  const Profile &profile_;
  const Study &study_;
  const QuantizeOptions &options_;
  std::map<std::string, TensorProfile> scaled_;
  /// For each scaled tensor, itself and the original's entry.
  std::map<std::string, std::pair<const ScaledTensor *, const TensorProfile *>> origins_;
  mutable std::map<std::pair<std::string, ElemKind>, RealRange> chosen_;
};

} // namespace qc
