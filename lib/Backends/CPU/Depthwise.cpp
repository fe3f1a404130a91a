// Depthwise convolution. Lanes are channels, and a tile of neighbouring outputs shares its loads.
#include "ExprEmitter.h"
#include "Steps.h"
#include "WeightMatrix.h"

#include <bit>

namespace qc::cpu {
namespace {

enum Axis { RowAxis, WidthAxis, ChannelAxis };

/// Longer rows of taps are looped over, not written out.
constexpr int64_t maxUnrolledTaps = 11;

class DepthwiseEmitter {
public:
  DepthwiseEmitter(StepEmitter &step, const Kernel &kernel, ContractionAxes classes)
      : step_(step), input_(std::get<Contraction>(kernel.form).input),
        sumKind_(std::get<Contraction>(kernel.form).sumKind),
        weights_(step.program(), kernel, {}, classes.channel()) {
    OperandStrides strides(step.program(), kernel, input_);
    std::vector<int> width;
    if (!classes.rows.empty()) {
      width = {classes.rows.back()};
      widthStride_ = strides.parallel[width[0]];
      classes.rows.pop_back();
    }
    Exprs axes(kernel.rank() + strides.reduced.size());
    rows_ = mergeAxes(kernel, classes.rows, RowAxis, axes);
    width_ = mergeAxes(kernel, width, WidthAxis, axes);
    channels_ = mergeAxes(kernel, classes.groups, ChannelAxis, axes).value();
    stores_ = withAxes(kernel, axes).stores;
    input_.index = substituteAxes(input_.index, axes);
    splitTaps(extentsOf(kernel.reducedExtents()), strides.reduced);
    chooseTile();
  }

  StepShape emit() {
    Value *packed = step_.addConstant(pack());
    tapRowTable_ = step_.addConstant(Tensor::of({std::ssize(tapRows_)}, tapRows_));
    int64_t blockBytes = (1 + weights_.depth()) * blockChannels() * sizeOf(sumKind_);
    Dim tilesPerRow = ceilDiv(width_, tileWidth_);
    step_.forEachTile([&](Value *tile) {
      Value *row = step_.CreateUDiv(tile, step_.size(tilesPerRow));
      Value *x =
          step_.blockStart(step_.CreateURem(tile, step_.size(tilesPerRow)), tileWidth_, width_);
      step_.loop(ceilDiv(channels_, blockChannels()), [&](Value *block) {
        emitBlock({row, x, step_.blockStart(block, blockChannels(), channels_)},
                  step_.advance(packed, step_.CreateNSWMul(block, step_.index(blockBytes))));
      });
    });
    double registers = static_cast<double>((rows_ * width_).bounds().highest) * channels_ / lanes_;
    return {rows_ * tilesPerRow, registers * (weights_.depth() + 2),
            concat("depthwise, ", tileWidth_, "x", blockChannels(), " tiles")};
  }

private:
  int64_t blockChannels() const { return int64_t{lanes_} * vectors_; }

  void splitTaps(Extents extents, const Extents &strides) {
    while (!extents.empty() && extents.back() == 1)
      extents.pop_back();
    if (!extents.empty() && extents.back() <= maxUnrolledTaps) {
      tapsPerRow_ = extents.back();
      tapStride_ = strides[extents.size() - 1];
      extents.pop_back();
    }
    tapRows_ = offsetsOver(extents, strides);
  }

  void chooseTile() {
    lanes_ = static_cast<int>(
        std::bit_floor<uint64_t>(std::min<int64_t>(channels_, step_.target().lanes())));
    // Two registers of sums pack into bytes more cheaply than one, unless much of it is overlap.
    vectors_ = channels_ >= 2 * lanes_ &&
                       roundUp(channels_, 2 * lanes_) * 8 <= roundUp(channels_, lanes_) * 9
                   ? 2
                   : 1;
    int64_t spare = std::min<int64_t>(tapsPerRow_, 5) + 3;
    int64_t widest = std::min<int64_t>((step_.target().vectorRegisters() - spare) / vectors_, 8);
    auto cost = [&](int64_t tile) {
      return ceilDiv(width_.bounds().highest, tile) * (2 * tile + 1);
    };
    for (int64_t tile = 2; tile <= std::min(widest, width_.bounds().lowest); ++tile)
      if (cost(tile) <= cost(tileWidth_))
        tileWidth_ = tile;
  }

  /// For each block of channels: the starting sums, then each tap's weights. An integer weight is
  /// the low word of its lane, to meet a zero-extended input in DotWords.
  Tensor pack() const {
    std::vector<int32_t> packed;
    for (int64_t block = 0; block < ceilDiv(channels_, blockChannels()); ++block) {
      size_t start = packed.size();
      packed.resize(start + (1 + weights_.depth()) * blockChannels());
      for (int64_t lane = 0; lane < blockChannels(); ++lane) {
        std::vector<int32_t> row =
            weights_.row(0, blockStart(block, blockChannels(), channels_) + lane);
        packed[start + lane] = weights_.startingSum(row);
        for (int64_t tap = 0; tap < weights_.depth(); ++tap)
          packed[start + (1 + tap) * blockChannels() + lane] = row[tap];
      }
    }
    return Tensor::of({std::ssize(packed)}, packed);
  }

  Value *loadWeights(Value *from, int64_t tap, int vector) {
    return step_.load(step_.typeOf(sumKind_, lanes_),
                      step_.advance(from, (tap * vectors_ + vector) * lanes_ * sizeOf(sumKind_)));
  }

  void emitBlock(const Values &axes, Value *packed) {
    Value *input = ExprEmitter(step_, {axes}).address(input_.buffer, input_.index);
    Values sums;
    for (int64_t i = 0; i < tileWidth_ * vectors_; ++i)
      sums.push_back(loadWeights(packed, 0, i % vectors_));
    int64_t tapBytes = blockChannels() * sizeOf(sumKind_);
    sums = step_.loop(std::ssize(tapRows_), sums, [&](Value *tapRow, Values carried) {
      Value *offset = step_.loadEntry(tapRowTable_, tapRow);
      Value *weights = step_.advance(
          packed, step_.multiplyAdd(tapRow, tapsPerRow_ * tapBytes, step_.index(tapBytes)));
      for (int vector = 0; vector < vectors_; ++vector)
        addTapRow(carried, vector, step_.CreateGEP(step_.typeOf(inputKind()), input, offset),
                  weights);
      return carried;
    });
    std::vector<VectorPoints> outputs;
    for (int64_t x = 0; x < tileWidth_; ++x) {
      auto own = sums.begin() + x * vectors_;
      VectorPoints points{axes, ChannelAxis, static_cast<int>(blockChannels()),
                          step_.joinLanes({own, own + vectors_})};
      points.axes[WidthAxis] = step_.CreateNSWAdd(axes[WidthAxis], step_.index(x));
      outputs.push_back(points);
    }
    emitStoresAt(step_, outputs, stores_);
  }

  /// Goes through the input once, in the direction that keeps each output's taps in order.
  void addTapRow(Values &sums, int vector, Value *input, Value *weights) {
    int64_t direction = tapStride_ < 0 ? -1 : 1;
    std::map<int64_t, std::vector<std::pair<int64_t, int64_t>>> readers;
    for (int64_t tap = 0; tap < tapsPerRow_; ++tap)
      for (int64_t x = 0; x < tileWidth_; ++x)
        readers[direction * (x * widthStride_ + tap * tapStride_)].emplace_back(x, tap);
    for (const auto &[distance, pairs] : readers) {
      int64_t bytes = (direction * distance + vector * lanes_) * sizeOf(inputKind());
      Value *value = step_.load(step_.typeOf(inputKind(), lanes_), step_.advance(input, bytes));
      for (auto [x, tap] : pairs) {
        Value *&sum = sums[x * vectors_ + vector];
        Value *weight = loadWeights(weights, tap, vector);
        sum = isFloat(sumKind_)
                  ? step_.addProduct(sum, value, weight)
                  : step_.primitive(Primitive::DotWords,
                                    {sum, step_.CreateZExt(value, sum->getType()), weight});
      }
    }
  }

  ElemKind inputKind() const { return step_.program().buffer(input_.buffer).kind; }

  StepEmitter &step_;
  Contraction::Operand input_;
  ElemKind sumKind_;
  WeightMatrix weights_;
  std::vector<Store> stores_;
  Dim rows_, width_;
  int64_t channels_;
  int64_t widthStride_ = 0, tapStride_ = 0, tapsPerRow_ = 1, tileWidth_ = 1;
  std::vector<int64_t> tapRows_;
  int lanes_ = 1, vectors_ = 1;
  Value *tapRowTable_ = nullptr;
};

} // namespace

std::optional<StepShape> emitDepthwise(StepEmitter &step, const Kernel &kernel) {
  ContractionAxes classes(kernel);
  if (classes.column || classes.groups.size() != 1)
    return std::nullopt;
  OperandStrides strides(step.program(), kernel, std::get<Contraction>(kernel.form).input);
  if (strides.parallel[classes.groups[0]] != 1)
    return std::nullopt;
  return DepthwiseEmitter(step, kernel, classes).emit();
}

} // namespace qc::cpu
