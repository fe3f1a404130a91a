// Chooses the format in which constant weights multiply fastest, and packs them in it.
#pragma once

#include "ProductView.h"

namespace qc::cpu {

/// Its cycles count the corrections that a sample of the weights needs.
ProductPlan choosePlan(const Target &target, const ProductView &view);

struct PackedWeights {
  /// The plan's, now that it is known whether there are corrections.
  PanelFormat format;
  /// For each group, its panels. The last has only as many vectors as its columns need.
  Tensor panels;
  int64_t groupBytes;
  /// Where each segment starts, as an int64 of bytes from a row's address; then the corrections.
  Tensor tables;
};

PackedWeights packWeights(const Target &target, const ProductView &view, ProductPlan plan);

} // namespace qc::cpu
