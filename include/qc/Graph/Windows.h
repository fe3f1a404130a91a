// How a node's window slides, for code outside the op table.
#pragma once

#include "qc/Graph/Builder.h"

namespace qc {

/// The full lists of a convolution or a pool on an input of this shape, with auto_pad worked out.
/// Nothing if that padding depends on a free dimension.
std::optional<Window> windowOf(const Attributes &attributes, const Shape &input,
                               const Ints &kernel);

} // namespace qc
