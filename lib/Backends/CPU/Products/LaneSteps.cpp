#include "LaneSteps.h"

namespace qc::cpu {
namespace {

using enum DotMethod;

constexpr int lanes = 4;

struct LaneEmitter {
  StepEmitter &step;
  const Microkernel &kernel;
  Values &sums;
  const StepOperands &operands;
  int64_t start;
  const PanelFormat &format = kernel.format;

  llvm::Type *typeOf(int count) const {
    return llvm::FixedVectorType::get(
        format.method == Floats ? step.getFloatTy() : step.getInt32Ty(), count);
  }
  Value *fenced(Value *vector) const { return emitFence(step, step.target(), {{vector}})[0]; }
  Value *&sumAt(int row, int vector) const { return sums[row * kernel.width() + vector]; }

  Value *weightsAt(int vector, int position, int part) const {
    return loadStepWeights(step, kernel, operands, start + position, part, vector);
  }

  /// Reads no more than those steps, and leaves zeros in the other lanes.
  Value *loadSteps(int row, int first, int count) const {
    Value *loaded = step.load(typeOf(count), operands.inputAddress(step, row, start + first));
    std::vector<int> order(lanes);
    for (int lane = 0; lane < lanes; ++lane)
      order[lane] = std::min(lane, count);
    return step.CreateShuffleVector(loaded, llvm::Constant::getNullValue(typeOf(count)), order);
  }

  Value *prepared(Value *input, int part) const {
    if (format.flipsInput)
      return step.CreateXor(input, 0x80808080);
    return format.method == WidenedBytes ? widenBytes(step, step.target(), input, part, false)
                                         : input;
  }

  void addLane(Value *&sum, Value *input, int lane, Value *weights) const {
    Value *x = step.CreateShuffleVector(input, std::vector<int>(lanes, lane));
    Primitive dot = format.method != Bytes ? Primitive::DotWords
                    : format.flipsInput    ? Primitive::DotSignedBytes
                                           : Primitive::DotBytes;
    sum = fenced(format.method == Floats ? step.addProduct(sum, x, weights)
                                         : step.primitive(dot, {sum, x, weights}));
  }

  void addRowByRow(int steps, int part) const {
    Values inputs;
    for (int row = 0; row < kernel.rows; ++row)
      inputs.push_back(fenced(prepared(loadSteps(row, 0, steps), part)));
    for (int position = 0; position < steps; ++position)
      for (int vector = 0; vector < kernel.width(); ++vector) {
        Value *weights = weightsAt(vector, position, part);
        for (int row = 0; row < kernel.rows; ++row)
          addLane(sumAt(row, vector), inputs[row], position, weights);
      }
  }

  /// One or two steps. A last row that has no partner goes by lanes.
  void addByPairs(int first, int count) const {
    Values inputs;
    for (int row = 0; row < kernel.rows; row += 2) {
      Value *input = loadSteps(row, first, count);
      if (row + 1 < kernel.rows)
        input = step.CreateShuffleVector(input, loadSteps(row + 1, first, count), {0, 1, 4, 5});
      inputs.push_back(fenced(input));
    }
    for (int vector = 0; vector < kernel.width(); ++vector) {
      Values weights;
      for (int i = 0; i < count; ++i) {
        weights.push_back(weightsAt(vector, first + i, 0));
        if (kernel.rows % 2 != 0)
          addLane(sumAt(kernel.rows - 1, vector), inputs.back(), i, weights[i]);
      }
      for (int half = 0; half < 2; ++half) {
        Value *columns = step.CreateShuffleVector(
            weights[0], weights.back(), {2 * half, 2 * half + 4, 2 * half + 1, 2 * half + 5});
        for (int pair = 0; pair < kernel.rows / 2; ++pair) {
          Value *&sum = sumAt(2 * pair + half, vector);
          sum =
              fenced(step.primitive(Primitive::MultiplyByteMatrices, {sum, inputs[pair], columns}));
        }
      }
    }
  }
};

} // namespace

void addLaneSteps(StepEmitter &step, const Microkernel &kernel, const StepOperands &operands,
                  int64_t first, int64_t steps, Values &sums) {
  LaneEmitter emitter{step, kernel, sums, operands, first};
  std::ranges::replace(sums, nullptr, llvm::Constant::getNullValue(emitter.typeOf(lanes)));
  int count = static_cast<int>(steps);
  if (kernel.format.pairsRows)
    for (int done = 0; done < count; done += 2)
      emitter.addByPairs(done, std::min(count - done, 2));
  else
    for (int part = 0; part < weightParts(kernel.format.method); ++part)
      emitter.addRowByRow(count, part);
}

Values swapPairedSums(StepEmitter &step, const Microkernel &kernel, Values sums) {
  for (int row = 0; kernel.format.pairsRows && row + 1 < kernel.rows; row += 2)
    for (int i = row * kernel.width(); i < (row + 1) * kernel.width(); ++i) {
      Value *&upper = sums[i];
      Value *&lower = sums[i + kernel.width()];
      std::tie(upper, lower) = std::pair(step.CreateShuffleVector(upper, lower, {0, 1, 4, 5}),
                                         step.CreateShuffleVector(upper, lower, {2, 3, 6, 7}));
    }
  return sums;
}

} // namespace qc::cpu
