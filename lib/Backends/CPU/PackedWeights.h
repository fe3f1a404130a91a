// Chooses the format in which constant weights multiply fastest, and packs them in it.
#pragma once

#include "ProductPlan.h"
#include "WeightMatrix.h"

namespace qc::cpu {

struct PackedWeights {
  ProductPlan plan;
  /// For each group, its panels. The last has only as many vectors as its columns need.
  Tensor panels;
  int64_t groupBytes;
  /// Where each segment starts, as an int64 of bytes from a row's address; then the corrections.
  Tensor tables;
};

class WeightPacker {
public:
  WeightPacker(const Target &target, const Program &program, const Kernel &kernel);

  const ProductProblem &problem() const { return problem_; }
  const WeightMatrix &weights() const { return weights_; }
  /// With the corrections that a sample of the weights needs.
  double cycles() const { return cycles_; }

  PackedWeights pack() const;

private:
  class Panel;

  void choosePlan();
  double correctionsPerStep(const ProductPlan &plan) const;

  const Target &target_;
  const Contraction &contraction_;
  WeightMatrix weights_;
  std::vector<int64_t> inputOffsets_; ///< Of each segment of `problem_`, in elements.
  int64_t largestInput_;
  ProductProblem problem_;
  ProductPlan plan_{};
  double cycles_ = 0;
};

} // namespace qc::cpu
