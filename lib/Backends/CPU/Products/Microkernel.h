// The inner loops of a product with constant weights: a few rows of input by a series of panels.
// Each shape of them is one function, which all the steps of a module share.
#pragma once

#include "PanelFormat.h"
#include "StepEmitter.h"

namespace qc::cpu {

using runtime::cacheLine;

struct Microkernel {
  PanelFormat format;
  int rows;
  int vectors;
  /// In bytes: from one row of sums to the next, and how far the sums and the input move from one
  /// panel to the next.
  int64_t sumsRowStride;
  int64_t sumsPanelStride;
  int64_t inputPanelStride = 0;
  /// At least this many tiles share the prefetching of the weights that come next.
  int64_t sharers = 1;
  /// Unless it is 0, each panel is multiplied together with the one that many further on, since
  /// memory serves two streams faster than one. The format then has no corrections.
  int64_t twinDistance = 0;

  /// Registers of sums in a row.
  int width() const { return twinDistance == 0 ? vectors : 2 * vectors; }
  /// How many columns lie side by side in memory.
  int storedColumns(int lanes) const { return format.isStriped ? lanes : vectors * lanes; }
  /// From one register's weights to the next, where a column has `bytes` in each row.
  int64_t vectorBytes(int lanes, int64_t bytes) const {
    return lanes * (format.isStriped ? format.columnBytes() : bytes);
  }
  int64_t panelBytes(int lanes) const { return vectors * lanes * format.columnBytes(); }
  /// From a panel's weights to its twin's.
  int64_t twinBytes(int lanes) const { return twinDistance * panelBytes(lanes); }

  struct Operands {
    Value *rows; ///< An array with the address of each row.
    Value *panels;
    Value *panelCount; ///< At least 1.
    Value *sums;
    Value *tables; ///< PackedWeights::tables, if the format needs them.
    /// What to prefetch, and how many bytes of it during each step.
    Value *ahead;
    Value *aheadPerStep;
  };

  void call(StepEmitter &step, const Operands &operands) const;
};

/// Runs `body` for the smallest of `sizes` that is at least `needed`. The largest comes first.
void forSmallestFit(StepEmitter &step, std::span<const int> sizes, Value *needed,
                    const std::function<void(int)> &body);

} // namespace qc::cpu
