// Whether and how a 3x3 convolution with a stride of 1 runs as Winograd's products of 16-bit words.
#pragma once

#include "ProductPlan.h"
#include "WinogradTransforms.h"

#include <optional>

namespace qc::cpu {

struct WinogradProblem {
  Dim images, height, width; ///< Of the output.
  int64_t channels;
  int64_t columns;
  int weightBits;
  /// No sum is further from zero, for any input.
  int64_t largestSum;
  /// Lets the largest weights be transformed in each run, for a fifth more time.
  bool savesMemory = false;
};

struct WinogradPlan {
  WinogradAxis down, across;
  /// Of each point's product, whose rows are patches: the outputs of one transform.
  ProductPlan product;
  Dim patches;
  /// A batch is at most this many tiles of patches, which are transformed together and share one
  /// pass over the weights.
  int64_t tilesPerBatch;
  int64_t typicalPatches;
  double cycles; ///< For that many.
  /// The model holds the taps, and each run transforms them, a row of points at a time.
  bool transformsWeights = false;

  int points() const { return down.points() * across.points(); }
  int factor() const { return down.factor() * across.factor(); }
  /// The room for one point of a panel that a run transforms. The odd line keeps the points apart
  /// in the cache's sets.
  int64_t madePointBytes() const {
    return product.panelColumns * product.format.columnBytes() + runtime::cacheLine;
  }
  /// For this many patches. Their tiles are dealt out evenly.
  Dim batchCount(const Dim &count) const;
};

/// The fastest form that is exact, if there is one.
std::optional<WinogradPlan> planWinograd(const Target &target, const WinogradProblem &problem);

} // namespace qc::cpu
