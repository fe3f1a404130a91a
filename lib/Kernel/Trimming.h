// Leaves out the parts of kernels that nothing reads. A classifier that looks at one token needs
// only that row of most of its last layer.
#pragma once

#include "qc/Kernel/Program.h"

namespace qc {

/// For a program that has no layouts yet. A temporary shrinks with the kernel that writes it.
void trimToWhatIsRead(Program &program);

} // namespace qc
