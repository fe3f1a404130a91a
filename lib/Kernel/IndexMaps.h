// How a map moves its elements, so that a reader can follow them back.
#pragma once

#include "qc/Kernel/Index.h"
#include "qc/Kernel/Kernel.h"

namespace qc {

/// The values of a map's axes at which its one store writes `index`, if that can be worked out: the
/// store's index must be a rearrangement of the axes, some of which it may merge if `mayMerge`.
std::optional<Exprs> invertStore(const Kernel &map, const Exprs &index, bool mayMerge = false);
/// The same for a map that keeps the row-major order of its points, as a reshape does.
std::optional<Exprs> invertReshape(const Kernel &map, const Shape &stored, const Exprs &index);

using Access = std::pair<BufferId, Exprs>;
/// Each load, and a contraction's operands.
std::vector<Access> readsOf(const Kernel &kernel);

bool divides(const Exprs &index);
/// The dimension that goes a step for each step along the axis, if no other one moves.
std::optional<size_t> dimFollowing(const Exprs &index, int axis);

} // namespace qc
