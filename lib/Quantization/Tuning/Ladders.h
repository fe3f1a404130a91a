// Lists the formats that each product may take, with their estimated time and error.
#pragma once

#include "Tuning/Allocation.h"
#include "Tuning/Ranges.h"
#include "Weights/ProductWeights.h"

namespace qc {

struct LadderFacts {
  const QuantizeOptions &options;
  const ProductCosts &costs;
  const Ranges &ranges;
  /// Whether there are samples by which to judge products that get more bits than were asked for.
  bool mayPromote;
  Rows rows;
};

/// `site` is of the equalized graph, and `weights` is null unless it has constant ones.
Result<Ladder> ladderOf(const Site &site, const ProductWeights *weights,
                        const Sensitivity &sensitivity, const LadderFacts &facts);

} // namespace qc
