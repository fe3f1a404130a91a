// Gathers the covariance of the rows that a product multiplies by its weights.
#pragma once

#include "Weights/Matrices.h"
#include "qc/Backends/Backend.h"
#include "qc/Graph/Windows.h"
#include "qc/Support/Arithmetic.h"

namespace qc {

/// Each channel of a tensor becomes (x - shift) * factor.
struct ChannelScaling {
  Floats factors;
  Floats shifts;
};

/// What rounding knows of a product's input. A row holds each group's elements in turn, and those
/// by position in the window and then by channel.
struct InputModel {
  /// Of each element of a row. Either may be empty.
  std::vector<double> means;
  std::vector<double> variances;
  /// The second moments in units of `unit`, factored. The blocks cover a row, and none spans two
  /// groups. May be empty.
  std::vector<LowerTriangle> blocks;
  double unit = 1;
};

class InputMoments {
public:
  /// `product` is a Conv or FullyConnected with constant weights, and outlives this. Only elements
  /// within `blockSize` of each other are related.
  InputMoments(const Graph &graph, const Node &product, int64_t blockSize, int threads);

  /// Takes rows from all over `input`, up to `share` of as many as it wants in all.
  void add(const TensorView &input, double share);

  /// Of each input channel.
  std::vector<double> channelVariances();

  /// For the input after `scaling`, which may be null.
  InputModel finish(const ChannelScaling *scaling) &&;

private:
  void addRow(const TensorView &input, const Window &window, Extents position);
  void flush();
  size_t channelOf(int64_t element) const;
  void describe(InputModel &model, const ChannelScaling *scaling) const;
  void condition(LowerTriangle &block, int64_t first, const InputModel &model,
                 const ChannelScaling *scaling) const;
  int64_t rowLength() const { return groups_ * product(kernel_) * inputs_; }

  const Node *convolution_; ///< Null for a FullyConnected.
  Ints kernel_;
  int64_t groups_;
  int64_t inputs_; ///< Channels in a group.
  int64_t wantedRows_;
  int threads_;

  int64_t rowCount_ = 0;
  Floats pending_;
  /// The first rows' mean. Taking it from every row keeps large means from drowning the variances.
  Floats origin_;
  std::vector<double> sums_;
  std::vector<LowerTriangle> blocks_;
  Ints blockStarts_;
};

} // namespace qc
