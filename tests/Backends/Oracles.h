// Naive loops in double, which share no code with qc's kernels. They are exact on integers.
#pragma once

#include "qc/Graph/Builder.h"

namespace qc::test {

using Numbers = std::vector<double>;

/// A dense row-major array of real values.
struct Array {
  Extents extents;
  Numbers values;

  Array(Extents extents, Numbers values) : extents(std::move(extents)), values(std::move(values)) {}
  /// What the tensor's elements stand for, so codes are dequantized.
  Array(const Tensor &tensor);
  Array(Extents shape, const std::function<double(const Extents &index)> &element);

  /// The index broadcasts: it may have more axes, and is ignored along an axis of one element.
  double operator()(const Extents &index) const;
  bool contains(const Extents &index) const;
  Array reshaped(Extents shape) const { return {std::move(shape), values}; }
};

Array mapped(Array x, const std::function<double(double)> &function);
Array combined(const Array &a, const Array &b,
               const std::function<double(double, double)> &function);
/// Adds one value for each position along `axis`.
Array withBias(const Array &x, const Array &bias, size_t axis);

/// Here and below, every list of the window is filled in.
Array convolved(const Array &x, const Array &weights, const Window &window, int64_t groups = 1);
Array convolvedTransposed(const Array &x, const Array &weights, const Window &window,
                          const Ints &outputPadding, int64_t groups = 1);
/// `x` is [..., K] and `weights` [N, K].
Array linear(const Array &x, const Array &weights);

using Fold = std::function<double(const Numbers &)>;
double sumOf(const Numbers &numbers);
double meanOf(const Numbers &numbers);
double largestOf(const Numbers &numbers);

/// Folds the elements of each window that lie inside `x`.
Array pooled(const Array &x, Extents resultExtents, const Ints &kernel, const Window &window,
             const Fold &fold);
/// The reduced axes stay, with one element each.
Array reduced(const Array &x, const Ints &axes, const Fold &fold);

double geluByTanh(double x);

} // namespace qc::test
