// What the quantizer needs to know about the nodes that sum products.
#pragma once

#include "qc/Graph/Graph.h"

namespace qc {

/// How many of the node's first operands are multiplied: 2, 3 for Attention, or 0.
size_t factorCount(const Node &node);

/// Why a product cannot be an integer kernel, whatever the profile says.
std::optional<std::string> findObstacle(const Graph &graph, const Node &product);

/// The input's channel axis, if each weight meets about the mean of its channel. That is not so
/// where a window mostly covers padding.
std::optional<int> evenlyReadAxis(const Graph &graph, const Node &product);

/// Counts work in one run, with a free dimension taken as 1 where it leads an input's shape, as a
/// batch does, and as 256 elsewhere. Where strides would leave a product few rows of that, as they
/// do of a waveform, it is taken to be longer.
class WorkCounter {
public:
  explicit WorkCounter(const Graph &root);

  double multiplyAddsOf(const Graph &graph, const Node &product) const;
  /// The share of those in which an Attention weighs its values.
  double shareOfValues(const Graph &graph, const Node &attention) const;
  /// How often each body of the node runs.
  double roundsOf(const Node &node) const;

private:
  void lengthenFor(const Shape &rows);
  double countOf(const Shape &factors) const { return countAt(factors, length_); }
  double countAt(const Shape &factors, int64_t length) const;

  std::set<std::string> batchSizes_;
  int64_t length_ = 256;
};

} // namespace qc
