// A microkernel's steps on NEON. One load gives each row's input for several steps, and the
// multiplications take it lane by lane.
#pragma once

#include "TileStep.h"

namespace qc::cpu {

/// As addStep, for `steps` steps from `first`: no more than a register has lanes.
void addLaneSteps(StepEmitter &step, const Microkernel &kernel, const StepOperands &operands,
                  int64_t first, int64_t steps, Values &sums);

/// Where rows are paired, a register of sums holds two columns of both. This goes from the plain
/// order to that one, and back.
Values swapPairedSums(StepEmitter &step, const Microkernel &kernel, Values sums);

} // namespace qc::cpu
