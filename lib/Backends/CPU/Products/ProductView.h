// A contraction with constant weights, seen as one matrix product for each group.
#pragma once

#include "ProductPlan.h"
#include "qc/Kernel/WeightMatrix.h"

namespace qc::cpu {

class ProductView {
public:
  enum Axis { RowAxis, GroupAxis, ColumnAxis };

  ProductView(const Target &target, const Program &program, const Kernel &kernel);

  ProductProblem problem;
  Dim rows;
  /// Over Axis, and at the first term of the sum.
  Contraction::Operand input;
  /// No input is further from zero.
  int64_t largestInput = 0;
  /// Where each segment of the depth starts, in elements from the first term.
  std::vector<int64_t> segmentOffsets;
  std::vector<Store> stores;
  /// With ProductProblem::hasAdjacentGroups: how far apart their inputs are, in elements, and the
  /// stores with the columns of all groups along one axis.
  int64_t groupStride = 0;
  std::vector<Store> storesAcrossGroups;
  std::optional<Contraction::Blocks> blocks;

  /// As WeightMatrix::row().
  std::vector<int32_t> weightsOf(int64_t group, int64_t column) const;
  /// What makes up for the input's offset against these of a column's weights.
  int64_t startingSum(std::span<const int32_t> weights) const {
    return weights_.startingSum(weights);
  }
  /// What the stores no longer add to the sum, so that it can start from it.
  int32_t biasOf(int64_t group, int64_t column) const;

private:
  /// Where a few columns would leave most lanes idle, `factor` neighbours along `axis` become one,
  /// with all their columns. The sum's axis `term` grows to cover their inputs, which lie `shift`
  /// of its steps apart, and each column has zeros for what it does not read.
  struct Joining {
    int axis = 0;
    int64_t factor = 1;
    size_t term = 0;
    int64_t shift = 0;
    bool isOfGroups = false;
  };

  void chooseJoining(const Target &target, const Kernel &kernel, const OperandStrides &strides);
  std::vector<Store> withoutBias(const Program &program, const Kernel &kernel);
  void describeDepth(const Extents &strides);
  int64_t originalGroup(int64_t group, int64_t column) const;

  ContractionAxes classes_;
  WeightMatrix weights_;
  Extents terms_; ///< The extents of the sum, before any joining.
  Joining joining_;
  /// For each of the weights' groups and channels. It may be empty.
  std::vector<int32_t> bias_;
};

} // namespace qc::cpu
