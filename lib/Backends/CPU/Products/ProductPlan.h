// The cost model of products with constant weights. It picks their tiles, and its estimates pick
// their algorithm.
#pragma once

#include "PanelFormat.h"
#include "Target.h"
#include "qc/Kernel/Kernel.h"
#include "qc/Tensor/Dim.h"

namespace qc::cpu {

/// The terms of one sum, as they lie in the input.
struct Depth {
  int64_t segments; ///< Contiguous stretches,
  int64_t length;   ///< of this many elements,
  int64_t channels; ///< of which this many are one position of a window.
};

struct ProductProblem {
  int64_t rows; ///< Typically.
  int64_t groups;
  int64_t columns;
  Depth depth;
  ElemKind input; ///< Float32, UInt8 or Int16.
  int weightBits; ///< The fewest that hold every weight, with its sign.
  bool isSumPastInt32 = false;
  bool hasBlocks = false;
  bool fusesFloats = false;
  /// Their results lie side by side, so one epilogue can serve several.
  bool hasAdjacentGroups = false;
};

struct ProductPlan {
  PanelFormat format;
  /// The sums that stay in registers: this many rows by one panel of columns.
  int tileRows;
  int panelVectors;
  int64_t panelColumns;
  /// The columns whose weights stay in the cache while all rows pass.
  int64_t blockColumns;
  double multiplyCycles; ///< With the weights in the cache.
  double fetchCycles;    ///< To bring them there.

  /// Each group is one panel, and blocks count the columns of all groups.
  bool spansGroups = false;
  /// All weights together stay in the cache.
  bool isResident = false;
  /// Tiles up to this height have the registers for two panels at once.
  int twinRows = 0;
  double correctionsPerStep = 0;

  double cycles() const;
  /// For reports.
  std::string describe() const;
};

/// The formats that the target has for these operands, by rising run length. Whether the weights
/// are safe for those runs is left open.
std::vector<PanelFormat> formatsFor(const Target &target, const ProductProblem &problem);

ProductPlan planProduct(const Target &target, const ProductProblem &problem,
                        const PanelFormat &format);

/// The sizes that need code for tiles of `size` to cover `extent`, largest first. The last tile
/// takes the smallest that holds it.
std::vector<int> tileSizes(const Dim &extent, int size);

/// How many registers of sums go through an epilogue together: four of them pack into one of bytes.
inline constexpr int epilogueVectors = 4;

} // namespace qc::cpu
