#include "Oracles.h"

#include <cmath>
#include <numbers>
#include <numeric>

namespace qc::test {
namespace {

int64_t countOf(std::span<const int64_t> extents) {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
}

template <typename Visit>
void forEachIndex(const Extents &extents, Visit visit) {
  Extents index(extents.size());
  for (int64_t left = countOf(extents); left > 0; --left) {
    visit(index);
    for (size_t axis = index.size(); axis-- > 0;) {
      if (++index[axis] < extents[axis])
        break;
      index[axis] = 0;
    }
  }
}

/// Along one axis, each position that a tap reads paired with the window that reads it.
using Links = std::vector<std::pair<int64_t, int64_t>>;

/// Calls `visit(image, tap, slid)` with the flat position of each factor and sum of a convolution.
/// The transposed convolution has the same products, with the sums going the other way.
template <typename Visit>
void forEachProduct(const Extents &image, const Extents &weights, const Extents &slid,
                    const Window &window, int64_t groups, Visit visit) {
  size_t spatial = image.size() - 2;
  int64_t imagePlane = countOf(std::span(image).subspan(2));
  int64_t slidPlane = countOf(std::span(slid).subspan(2));
  Extents kernel(weights.begin() + 2, weights.end());
  Extents imageStrides = denseStrides(image);
  Extents slidStrides = denseStrides(slid);
  int64_t tapCount = countOf(kernel);
  int64_t flatTap = 0;
  forEachIndex(kernel, [&](const Extents &tap) {
    Links links = {{0, 0}};
    for (size_t axis = 0; axis < spatial; ++axis) {
      Links longer;
      for (auto [from, to] : links)
        for (int64_t i = 0; i < slid[axis + 2]; ++i)
          if (int64_t at =
                  i * window.strides[axis] + tap[axis] * window.dilations[axis] - window.pads[axis];
              at >= 0 && at < image[axis + 2])
            longer.emplace_back(from + at * imageStrides[axis + 2], to + i * slidStrides[axis + 2]);
      links = std::move(longer);
    }
    for (int64_t n = 0; n < image[0]; ++n)
      for (int64_t k = 0; k < weights[0]; ++k)
        for (int64_t c = 0; c < weights[1]; ++c) {
          int64_t channel = k / (weights[0] / groups) * weights[1] + c;
          int64_t weight = (k * weights[1] + c) * tapCount + flatTap;
          for (auto [from, to] : links)
            visit((n * image[1] + channel) * imagePlane + from, weight,
                  (n * slid[1] + k) * slidPlane + to);
        }
    ++flatTap;
  });
}

/// How much longer an axis is than the distance from its first window to its last.
int64_t marginOf(const Array &weights, const Window &window, size_t axis) {
  return (weights.extents[axis + 2] - 1) * window.dilations[axis] + 1 - window.pads[axis] -
         window.pads[axis + window.strides.size()];
}

} // namespace

Array::Array(const Tensor &tensor) : Array(tensor.extents(), tensor.toVector<double>()) {
  if (!tensor.type().isQuantized())
    return;
  const Quantization &grid = tensor.type().quantization();
  double *value = values.data();
  forEachIndex(extents, [&](const Extents &index) {
    int64_t pair = grid.axis ? index[*grid.axis] / grid.blockSize : 0;
    *value = (*value - grid.offsets[pair]) * grid.scales[pair];
    ++value;
  });
}

Array::Array(Extents shape, const std::function<double(const Extents &)> &element)
    : extents(std::move(shape)) {
  forEachIndex(extents, [&](const Extents &index) { values.push_back(element(index)); });
}

double Array::operator()(const Extents &index) const {
  int64_t flat = 0;
  for (size_t axis = 0, skipped = index.size() - extents.size(); axis < extents.size(); ++axis)
    flat = flat * extents[axis] + (extents[axis] == 1 ? 0 : index[skipped + axis]);
  return values.at(flat);
}

bool Array::contains(const Extents &index) const {
  return std::ranges::equal(index, extents,
                            [](int64_t at, int64_t n) { return at >= 0 && at < n; });
}

Array mapped(Array x, const std::function<double(double)> &function) {
  std::ranges::transform(x.values, x.values.begin(), function);
  return x;
}

Array combined(const Array &a, const Array &b,
               const std::function<double(double, double)> &function) {
  Extents extents(std::max(a.extents.size(), b.extents.size()), 1);
  for (const Extents &operand : {a.extents, b.extents})
    std::transform(operand.rbegin(), operand.rend(), extents.rbegin(), extents.rbegin(),
                   [](int64_t own, int64_t other) { return own == 1 ? other : own; });
  return {extents, [&](const Extents &index) { return function(a(index), b(index)); }};
}

Array withBias(const Array &x, const Array &bias, size_t axis) {
  return {x.extents, [&](const Extents &index) { return x(index) + bias.values[index[axis]]; }};
}

Array convolved(const Array &x, const Array &weights, const Window &window, int64_t groups) {
  Extents extents = {x.extents[0], weights.extents[0]};
  for (size_t axis = 0; axis < window.strides.size(); ++axis)
    extents.push_back(
        (x.extents[axis + 2] - marginOf(weights, window, axis)) / window.strides[axis] + 1);
  Numbers sums(countOf(extents));
  forEachProduct(x.extents, weights.extents, extents, window, groups,
                 [&](int64_t image, int64_t tap, int64_t slid) {
                   sums[slid] += x.values[image] * weights.values[tap];
                 });
  return {extents, std::move(sums)};
}

Array convolvedTransposed(const Array &x, const Array &weights, const Window &window,
                          const Ints &outputPadding, int64_t groups) {
  Extents extents = {x.extents[0], weights.extents[1] * groups};
  for (size_t axis = 0; axis < window.strides.size(); ++axis)
    extents.push_back((x.extents[axis + 2] - 1) * window.strides[axis] +
                      marginOf(weights, window, axis) + outputPadding[axis]);
  Numbers sums(countOf(extents));
  forEachProduct(extents, weights.extents, x.extents, window, groups,
                 [&](int64_t image, int64_t tap, int64_t slid) {
                   sums[image] += x.values[slid] * weights.values[tap];
                 });
  return {extents, std::move(sums)};
}

Array linear(const Array &x, const Array &weights) {
  int64_t depth = weights.extents[1];
  Extents extents = x.extents;
  extents.back() = weights.extents[0];
  Numbers sums(countOf(extents));
  for (int64_t i = 0; i < std::ssize(sums); ++i)
    for (int64_t k = 0; k < depth; ++k)
      sums[i] +=
          x.values[i / extents.back() * depth + k] * weights.values[i % extents.back() * depth + k];
  return {extents, std::move(sums)};
}

double sumOf(const Numbers &numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), 0.0);
}
double meanOf(const Numbers &numbers) { return sumOf(numbers) / std::ssize(numbers); }
double largestOf(const Numbers &numbers) { return std::ranges::max(numbers); }

Array pooled(const Array &x, Extents resultExtents, const Ints &kernel, const Window &window,
             const Fold &fold) {
  Numbers inside;
  return {std::move(resultExtents), [&](const Extents &index) {
            inside.clear();
            Extents at = index;
            forEachIndex(kernel, [&](const Extents &tap) {
              for (size_t axis = 0; axis < tap.size(); ++axis)
                at[axis + 2] = index[axis + 2] * window.strides[axis] +
                               tap[axis] * window.dilations[axis] - window.pads[axis];
              if (x.contains(at))
                inside.push_back(x(at));
            });
            return fold(inside);
          }};
}

Array reduced(const Array &x, const Ints &axes, const Fold &fold) {
  Extents kept = x.extents;
  Extents folded(kept.size(), 1);
  for (int64_t axis : axes)
    std::swap(kept[axis], folded[axis]);
  return {kept, [&](const Extents &index) {
            Numbers terms;
            forEachIndex(folded, [&](Extents at) {
              std::ranges::transform(at, index, at.begin(), std::plus());
              terms.push_back(x(at));
            });
            return fold(terms);
          }};
}

double geluByTanh(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

} // namespace qc::test
