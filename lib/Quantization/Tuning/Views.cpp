#include "Tuning/Views.h"

#include "Vectorized.h"
#include "qc/Kernel/Index.h"
#include "qc/Support/Arithmetic.h"

#include <cmath>
#include <numeric>

namespace qc {
namespace {

QC_VECTORIZED void copyLine(const float *from, int64_t stride, int64_t count, float *to) {
  for (int64_t i = 0; i < count; ++i) {
    float value = from[i * stride];
    to[i] = std::abs(value) < HUGE_VALF ? value : 0;
  }
}

} // namespace

void copyWithAxisLast(TensorView view, int axis, Floats &copy) {
  copy.resize(product(view.extents));
  int64_t count = view.extents.empty() ? 1 : std::exchange(view.extents[axis], 1);
  int64_t stride = view.extents.empty() ? 1 : view.strides[axis];
  Extents index(view.extents.size());
  for (float *next = copy.data(); next < copy.data() + copy.size(); next += count) {
    copyLine(view.data + std::inner_product(index.begin(), index.end(), view.strides.begin(), 0L),
             stride, count, next);
    nextIndex(index, view.extents);
  }
}

} // namespace qc
