// The arithmetic of a microkernel: one step on a tile of sums in registers.
#pragma once

#include "Microkernel.h"

namespace qc::cpu {

/// Where a series of steps finds its operands.
struct StepOperands {
  const Values &rows;
  Value *input; ///< In bytes from each row's address.
  Value *weights;
  WeightStorage storage;

  Value *inputAddress(StepEmitter &step, int row, int64_t position) const {
    return step.advance(step.advance(rows[row], input), position * stepBytes);
  }
};

/// Adds step `position` of the series to `sums`, which are null at the start of a run.
void addStep(StepEmitter &step, const Microkernel &kernel, const StepOperands &operands,
             int64_t position, Values &sums);

/// One register of a step's weights, as they multiply.
Value *loadStepWeights(StepEmitter &step, const Microkernel &kernel, const StepOperands &operands,
                       int64_t position, int part, int vector);

/// The sum of each lane's two words.
Value *addWordPairs(StepEmitter &step, Value *words);

} // namespace qc::cpu
