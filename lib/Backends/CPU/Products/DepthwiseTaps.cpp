// Depthwise convolution, a tap at a time. A tile of neighbouring outputs shares its loads.
#include "Depthwise.h"

#include <bit>

namespace qc::cpu {
namespace {

using enum Depthwise::Axis;

class TapsEmitter {
public:
  TapsEmitter(StepEmitter &step, const Depthwise &layer) : step_(step), layer_(layer) {
    chooseTile();
  }

  StepShape emit() {
    Value *packed =
        step_.addConstant(layer_.sumKind == ElemKind::Float64 ? pack<double>() : pack<int32_t>());
    tapRowTable_ = step_.addConstant(Tensor::of({std::ssize(layer_.tapRows)}, layer_.tapRows));
    int64_t blockBytes = (1 + layer_.weights.depth()) * tapBytes();
    Dim tilesPerRow = ceilDiv(layer_.width, tileWidth_);
    step_.forEachTile([&](Value *tile) {
      Values at = step_.split(tile, {layer_.batches, layer_.height, tilesPerRow});
      Value *x = step_.blockStart(at[2], tileWidth_, layer_.width);
      step_.loop(ceilDiv(layer_.channels, blockChannels()), [&](Value *block) {
        emitBlock({at[0], at[1], x, step_.blockStart(block, blockChannels(), layer_.channels)},
                  step_.advance(packed, step_.CreateNSWMul(block, step_.index(blockBytes))));
      });
    });
    Dim rows = layer_.batches * layer_.height;
    double registers =
        static_cast<double>((rows * layer_.width).bounds().highest) * layer_.channels / lanes_;
    return {rows * tilesPerRow, registers * (layer_.weights.depth() + 2),
            concat("depthwise by taps, ", layer_.sumKind, " sums")};
  }

private:
  int64_t blockChannels() const { return int64_t{lanes_} * vectors_; }
  int64_t tapBytes() const { return blockChannels() * sizeOf(layer_.sumKind); }

  void chooseTile() {
    int64_t channels = layer_.channels;
    int64_t native = step_.target().vectorBits() / 8 / sizeOf(layer_.sumKind);
    lanes_ = static_cast<int>(std::bit_floor<uint64_t>(std::min(channels, native)));
    // Two registers of sums pack into bytes more cheaply than one, unless much of it is overlap.
    vectors_ =
        channels >= 2 * lanes_ && roundUp(channels, 2 * lanes_) * 8 <= roundUp(channels, lanes_) * 9
            ? 2
            : 1;
    int64_t spare = std::min<int64_t>(layer_.tapsPerRow, 5) + 3;
    int64_t widest = std::min<int64_t>((step_.target().vectorRegisters() - spare) / vectors_, 8);
    auto [shortest, longest] = layer_.width.bounds();
    auto cost = [&](int64_t tile) { return ceilDiv(longest, tile) * (2 * tile + 1); };
    for (int64_t tile = 2; tile <= std::min(widest, shortest); ++tile)
      if (cost(tile) <= cost(tileWidth_))
        tileWidth_ = tile;
  }

  /// For each block of channels: the starting sums, then each tap's weights. In int32, a weight is
  /// the low word of its lane, to meet a zero-extended input in DotWords.
  template <typename T>
  Tensor pack() const {
    const WeightMatrix &weights = layer_.weights;
    std::vector<T> packed;
    for (int64_t block = 0; block < ceilDiv(layer_.channels, blockChannels()); ++block) {
      size_t start = packed.size();
      packed.resize(start + (1 + weights.depth()) * blockChannels());
      for (int64_t lane = 0; lane < blockChannels(); ++lane) {
        std::vector<int32_t> row =
            weights.row(0, blockStart(block, blockChannels(), layer_.channels) + lane);
        packed[start + lane] = static_cast<T>(weights.startingSum(row));
        for (int64_t tap = 0; tap < weights.depth(); ++tap)
          packed[start + (1 + tap) * blockChannels() + lane] = row[tap];
      }
    }
    return Tensor::of({std::ssize(packed)}, packed);
  }

  Value *loadWeights(Value *from, int64_t tap, int vector) {
    return step_.load(step_.typeOf(layer_.sumKind, lanes_),
                      step_.advance(from, tap * tapBytes() + vector * tapBytes() / vectors_));
  }

  void emitBlock(const Values &axes, Value *packed) {
    Value *input = ExprEmitter(step_, {axes}).address(layer_.input.buffer, layer_.input.index);
    Values sums;
    for (int64_t i = 0; i < tileWidth_ * vectors_; ++i)
      sums.push_back(loadWeights(packed, 0, i % vectors_));
    sums = step_.loop(std::ssize(layer_.tapRows), sums, [&](Value *tapRow, Values carried) {
      Value *offset = step_.loadEntry(tapRowTable_, tapRow);
      Value *weights =
          step_.advance(packed, step_.multiplyAdd(tapRow, layer_.tapsPerRow * tapBytes(),
                                                  step_.index(tapBytes())));
      for (int vector = 0; vector < vectors_; ++vector)
        addTapRow(carried, vector, step_.CreateGEP(step_.typeOf(layer_.inputKind), input, offset),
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
    emitStoresAt(step_, outputs, layer_.stores);
  }

  /// Goes through the input once, in the direction that keeps each output's taps in order.
  void addTapRow(Values &sums, int vector, Value *input, Value *weights) {
    int64_t direction = layer_.tapStride < 0 ? -1 : 1;
    std::map<int64_t, std::vector<std::pair<int64_t, int64_t>>> readers;
    for (int64_t tap = 0; tap < layer_.tapsPerRow; ++tap)
      for (int64_t x = 0; x < tileWidth_; ++x)
        readers[direction * (x * layer_.widthStride + tap * layer_.tapStride)].emplace_back(x, tap);
    for (const auto &[distance, pairs] : readers) {
      int64_t bytes = (direction * distance + vector * lanes_) * sizeOf(layer_.inputKind);
      Value *value =
          step_.load(step_.typeOf(layer_.inputKind, lanes_), step_.advance(input, bytes));
      for (auto [x, tap] : pairs) {
        Value *&sum = sums[x * vectors_ + vector];
        sum = addProduct(sum, value, loadWeights(weights, tap, vector));
      }
    }
  }

  Value *addProduct(Value *sum, Value *value, Value *weight) {
    if (layer_.sumKind == ElemKind::Float32)
      return step_.addProduct(sum, value, weight);
    if (layer_.sumKind == ElemKind::Float64)
      return step_.addProduct(sum, step_.convert(value, layer_.inputKind, ElemKind::Float64),
                              weight);
    return step_.primitive(Primitive::DotWords,
                           {sum, step_.CreateZExt(value, sum->getType()), weight});
  }

  StepEmitter &step_;
  const Depthwise &layer_;
  int64_t tileWidth_ = 1;
  int lanes_ = 1, vectors_ = 1;
  Value *tapRowTable_ = nullptr;
};

} // namespace

StepShape emitDepthwiseByTaps(StepEmitter &step, const Depthwise &layer) {
  return TapsEmitter(step, layer).emit();
}

} // namespace qc::cpu
