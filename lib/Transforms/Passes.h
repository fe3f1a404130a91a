// The passes that prepare() repeats. Each sets `changed` if it rewrote anything.
#pragma once

#include "qc/Graph/Rewriter.h"
#include "qc/Transforms/Transforms.h"

namespace qc {

/// Evaluates nodes that read only constants, and removes Identity.
Result<Graph> foldConstants(const Graph &graph, bool &changed);

/// Applies the rules of Rules.h.
Result<Graph> applyRules(const Graph &graph, bool &changed);

} // namespace qc
