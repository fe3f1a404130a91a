#include "Microkernel.h"

#include "LaneSteps.h"

namespace qc::cpu {
namespace {

/// A run up to this long is written out, so that its first products need no addition.
constexpr int64_t maxUnrolledRun = 16;

class MicrokernelEmitter {
public:
  MicrokernelEmitter(StepEmitter &step, const Microkernel &kernel)
      : step_(step), kernel_(kernel), format_(kernel.format), lanes_(step.target().lanes()),
        columns_(kernel.storedColumns(lanes_)), size_(kernel.rows * kernel.width()),
        laneType_(step.typeOf(
            format_.method == DotMethod::Floats ? ElemKind::Float32 : ElemKind::Int32, lanes_)),
        sumType_(format_.hasWideSums() ? step.typeOf(ElemKind::Float64, lanes_) : laneType_) {}

  void emit(const Microkernel::Operands &operands) {
    operands_ = operands;
    for (int row = 0; row < kernel_.rows; ++row)
      rows_.push_back(step_.load(step_.getPtrTy(), step_.pointerAt(operands.rows, row)));
    Cursor at{operands.panels, step_.index(0), operands.ahead};
    repeat(operands.panelCount, at, [&](Value *panel) {
      Value *header = at.weights;
      Value *input = at.input;
      Place sums{step_.advance(operands.sums,
                               step_.CreateNSWMul(panel, step_.index(kernel_.sumsPanelStride))),
                 kernel_.sumsRowStride, lanes_ * format_.sumBytes(),
                 kernel_.twinDistance * kernel_.sumsPanelStride};
      at.weights = step_.advance(header, format_.headerBytes() * columns_);
      if (format_.hasBlocks)
        sumBlocks(at, sums);
      else
        sumPanel(at, header, sums);
      at = {step_.advance(header, kernel_.panelBytes(lanes_)),
            step_.plus(input, kernel_.inputPanelStride), at.ahead};
    });
  }

private:
  /// What the loops carry. `sums` is empty between runs.
  struct Cursor {
    Value *weights;
    Value *input; ///< In bytes from each row's address.
    Value *ahead;
    Values sums;
  };

  /// A tile of sums in memory. With no stride, one row serves all.
  struct Place {
    Value *first;
    int64_t rowStride;
    int64_t vectorStride;
    int64_t twinStride;
  };

  using Finish = std::function<void(int, Value *)>;

  static Values flattened(const Cursor &at) {
    Values values = {at.weights, at.input, at.ahead};
    values.insert(values.end(), at.sums.begin(), at.sums.end());
    return values;
  }
  static Cursor cursorOf(const Values &values) {
    return {values[0], values[1], values[2], {values.begin() + 3, values.end()}};
  }

  /// The body moves `at`.
  void repeat(Value *count, Cursor &at, const std::function<void(Value *)> &body) {
    at = cursorOf(step_.loop(step_.index(0), count, flattened(at),
                             [&](Value *position, const Values &carried) {
                               at = cursorOf(carried);
                               body(position);
                               return flattened(at);
                             }));
  }
  void repeat(int64_t count, Cursor &at, const std::function<void(Value *)> &body) {
    if (count > 1)
      repeat(step_.index(count), at, body);
    else if (count == 1)
      body(step_.index(0));
  }

  Value *addressIn(const Place &place, int i) {
    int vector = i % kernel_.width();
    return step_.advance(place.first, i / kernel_.width() * place.rowStride +
                                          vector / kernel_.vectors * place.twinStride +
                                          vector % kernel_.vectors * place.vectorStride);
  }
  Place inPanel(Value *row) const {
    return {row, 0, kernel_.vectorBytes(lanes_, format_.sumBytes()), kernel_.twinBytes(lanes_)};
  }
  /// Volatile, or LLVM would move a tile into registers that there are not.
  Value *read(const Place &place, int i, llvm::Type *type = nullptr) {
    return step_.CreateAlignedLoad(type ? type : sumType_, addressIn(place, i), llvm::Align(1),
                                   true);
  }
  void write(const Place &place, int i, Value *sum) {
    step_.CreateAlignedStore(sum, addressIn(place, i), llvm::Align(1), true);
  }

  void sumPanel(Cursor &at, Value *header, const Place &sums) {
    Value *input = at.input;
    auto addSegments = [&] {
      repeat(format_.segments, at, [&](Value *segment) {
        if (format_.segments > 1)
          at.input = step_.CreateNSWAdd(input, step_.loadEntry(operands_.tables, segment));
        addSegment(at, sums);
      });
      if (format_.hasCorrections)
        addCorrections(at, header, sums);
    };
    std::optional<Place> starts;
    if (format_.hasHeader)
      starts = inPanel(step_.advance(header, columns_ * stepBytes));
    sumFrom(at, starts, sums, addSegments, [&](int i, Value *sum) { write(sums, i, sum); });
  }

  void sumBlocks(Cursor &at, const Place &totals) {
    llvm::Type *floats = step_.typeOf(ElemKind::Float32, lanes_);
    Place sums{step_.onStack(llvm::ArrayType::get(sumType_, size_)),
               kernel_.width() * lanes_ * stepBytes, lanes_ * stepBytes,
               kernel_.vectors * lanes_ * stepBytes};
    for (int i = 0; i < size_; ++i)
      write(totals, i, llvm::Constant::getNullValue(floats));
    repeat(format_.segments, at, [&](Value *block) {
      Place starts = inPanel(at.weights);
      Value *next = step_.advance(at.weights, format_.segmentBytes() * columns_);
      Place scales = inPanel(step_.advance(next, -columns_ * stepBytes));
      at.weights = step_.advance(at.weights, columns_ * stepBytes);
      at.input = step_.loadEntry(operands_.tables, block);
      auto addScaled = [&](int i, Value *sum) {
        write(totals, i,
              step_.addProduct(read(totals, i, floats), step_.CreateSIToFP(sum, floats),
                               read(scales, i, floats)));
      };
      sumFrom(at, starts, sums, [&] { addSegment(at, sums); }, addScaled);
      at.weights = next;
    });
  }

  /// Gives `finish` each complete sum, unless it is a panel's and lies in `sums` already.
  void sumFrom(Cursor &at, const std::optional<Place> &starts, const Place &sums,
               const std::function<void()> &addAll, const Finish &finish) {
    bool isOneRun = format_.stepsPerSegment <= format_.runLength && !format_.hasCorrections &&
                    (format_.segments == 1 || format_.hasBlocks);
    if (format_.keepsSumsInMemory() && isOneRun)
      return addRun(at, format_.stepsPerSegment, *starts, finish);
    Values first;
    for (int i = 0; i < size_; ++i)
      first.push_back(!starts               ? llvm::Constant::getNullValue(sumType_)
                      : i < kernel_.width() ? read(*starts, i)
                                            : first[i % kernel_.width()]);
    if (!format_.keepsSumsInMemory()) {
      at.sums = swapPairedSums(step_, kernel_, first);
      addAll();
      at.sums = swapPairedSums(step_, kernel_, at.sums);
      for (int i = 0; i < size_; ++i)
        finish(i, at.sums[i]);
      at.sums.clear();
      return;
    }
    for (int i = 0; i < size_; ++i)
      write(sums, i, first[i]);
    addAll();
    for (int i = 0; format_.hasBlocks && i < size_; ++i)
      finish(i, read(sums, i));
  }

  void addSegment(Cursor &at, const Place &sums) {
    int64_t steps = format_.stepsPerSegment;
    int64_t run = format_.keepsSumsInMemory() ? format_.runLength : steps;
    repeat(steps / run, at, [&](Value *) { addStretch(at, run, sums); });
    if (steps % run != 0)
      addStretch(at, steps % run, sums);
  }

  void addCorrections(Cursor &at, Value *header, const Place &sums) {
    auto field = [&](size_t offset) {
      return step_.load(step_.getInt64Ty(), step_.advance(header, offset));
    };
    Value *count = field(offsetof(CorrectionList, count));
    at.weights = step_.advance(operands_.tables, field(offsetof(CorrectionList, start)));
    Values before = flattened(at);
    PanelFormat own = format_;
    format_.storage = WeightStorage::Plain;
    format_.hasMultipliers = false;
    auto addAll = [&] {
      repeat(count, at, [&](Value *) {
        Value *place = step_.advance(at.weights, format_.plainStepBytes() * columns_);
        Value *ahead = at.ahead;
        at.input = step_.load(step_.getInt64Ty(), place);
        addStretch(at, 1, sums);
        at.weights = step_.advance(place, sizeof(int64_t));
        at.ahead = ahead;
      });
      return flattened(at);
    };
    at = cursorOf(step_.ifElse(step_.CreateIsNotNull(count), addAll, [&] { return before; }));
    format_ = own;
  }

  /// Adds to the sums, wherever the format keeps them. In memory, the steps are one run.
  void addStretch(Cursor &at, int64_t steps, const Place &sums) {
    if (format_.keepsSumsInMemory())
      addRun(at, steps, sums, [&](int i, Value *sum) { write(sums, i, sum); });
    else
      addSteps(at, steps);
  }

  void addRun(Cursor &at, int64_t steps, const Place &earlier, const Finish &finish) {
    if (steps <= (step_.target().prefersSmallCode() ? 1 : maxUnrolledRun)) {
      at.sums.assign(size_, nullptr);
      addRound(at, steps);
    } else {
      at.sums.assign(size_, llvm::Constant::getNullValue(laneType_));
      addSteps(at, steps);
    }
    Values multipliers(kernel_.width());
    for (int i = 0; format_.hasMultipliers && i < kernel_.width(); ++i)
      multipliers[i] = read(inPanel(at.weights), i);
    at.weights = step_.advance(at.weights, format_.multiplierBytes() * columns_);
    auto widened = [&](int i) {
      return format_.hasMultipliers
                 ? step_.primitive(Primitive::MultiplyWordPairs,
                                   {at.sums[i], multipliers[i % kernel_.width()]})
                 : addWordPairs(step_, at.sums[i]);
    };
    for (int i = 0; i < size_; ++i)
      finish(i, format_.hasWideSums()
                    ? step_.CreateFAdd(step_.CreateSIToFP(at.sums[i], sumType_), read(earlier, i))
                    : step_.CreateAdd(widened(i), read(earlier, i)));
    at.sums.clear();
  }

  void addSteps(Cursor &at, int64_t steps) {
    int64_t stepsPerRound = step_.target().prefersSmallCode() ? 2 : 4;
    int64_t rounds = steps < 2 * stepsPerRound ? 0 : steps / stepsPerRound;
    repeat(rounds, at, [&](Value *) { addRound(at, stepsPerRound); });
    addRound(at, steps - rounds * stepsPerRound);
  }

  void addRound(Cursor &at, int64_t steps) {
    int64_t columnBytes = steps * format_.bytesPerStep();
    // The processor follows two streams better by itself.
    int64_t lines =
        kernel_.twinDistance != 0
            ? 0
            : ceilDiv((columnBytes + format_.multiplierBytes()) * kernel_.vectors * lanes_,
                      cacheLine * kernel_.sharers);
    for (int64_t position = 0; position < steps; ++position) {
      for (int64_t line = ceilDiv(lines * position, steps); line * steps < lines * (position + 1);
           ++line)
        step_.prefetch(step_.advance(at.ahead, line * cacheLine));
      StepOperands operands{rows_, at.input, at.weights, format_.storage};
      if (!format_.takesLanes)
        addStep(step_, kernel_, operands, position, at.sums);
      else if (position % lanes_ == 0)
        addLaneSteps(step_, kernel_, operands, position,
                     std::min<int64_t>(steps - position, lanes_), at.sums);
    }
    at.weights = step_.advance(at.weights, columnBytes * columns_);
    at.input = step_.plus(at.input, steps * stepBytes);
    at.ahead = step_.advance(at.ahead, step_.CreateMul(operands_.aheadPerStep, step_.index(steps)));
  }

  StepEmitter &step_;
  const Microkernel &kernel_;
  /// Of the steps that are being emitted. Corrections have a plainer one than the kernel.
  PanelFormat format_;
  int lanes_;
  int64_t columns_;
  int size_;
  llvm::Type *laneType_;
  llvm::Type *sumType_;
  Microkernel::Operands operands_{};
  Values rows_;
};

std::string nameOf(const Microkernel &kernel) {
  const PanelFormat &format = kernel.format;
  Extents fields = {static_cast<int>(format.method),
                    static_cast<int>(format.storage),
                    format.runLength,
                    format.segments,
                    format.stepsPerSegment,
                    format.hasHeader,
                    format.hasBlocks,
                    format.hasCorrections,
                    format.hasMultipliers,
                    format.isFused,
                    format.pairsRows,
                    format.isStriped,
                    kernel.rows,
                    kernel.vectors,
                    kernel.sumsRowStride,
                    kernel.sumsPanelStride,
                    kernel.inputPanelStride,
                    kernel.sharers,
                    kernel.twinDistance};
  return concat("microkernel.", join(fields, "."));
}

} // namespace

void Microkernel::call(StepEmitter &step, const Operands &operands) const {
  // A round has no fewer prefetches than one.
  Microkernel kernel = *this;
  kernel.sharers = step.target().prefersSmallCode() ? 1 : std::min(sharers, maxUnrolledRun);
  Values arguments = {operands.rows,
                      operands.panels,
                      operands.panelCount,
                      operands.sums,
                      operands.tables ? operands.tables : operands.panels,
                      operands.ahead,
                      operands.aheadPerStep};
  step.callShared(nameOf(kernel), arguments, [&](StepEmitter &callee, const Values &given) {
    MicrokernelEmitter(callee, kernel)
        .emit({given[0], given[1], given[2], given[3], given[4], given[5], given[6]});
  });
}

void forSmallestFit(StepEmitter &step, std::span<const int> sizes, Value *needed,
                    const std::function<void(int)> &body) {
  if (sizes.size() == 1)
    return body(sizes[0]);
  step.ifElse(
      step.CreateICmpSGT(needed, step.index(sizes[1])), [&] { return body(sizes[0]), Values(); },
      [&] { return forSmallestFit(step, sizes.subspan(1), needed, body), Values(); });
}

} // namespace qc::cpu
