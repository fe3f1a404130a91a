// Depthwise convolution of integers, two taps at a time (TapPairs.h). For one block of channels, a
// tile moves along a strip of outputs. It interleaves the columns that are new to it, and leaves
// them in scratch memory for the tiles that follow. They are widened to words first, unless the
// weights prove that a whole window of bytes sums within 16 bits.
#include "Depthwise.h"
#include "SafeRuns.h"
#include "TapPairs.h"

#include <llvm/Analysis/VectorUtils.h>

#include <bit>

namespace qc::cpu {
namespace {

using enum Depthwise::Axis;
using enum ElemKind;

/// Each pair of taps is written out.
constexpr int64_t maxTaps = 128;
/// The input and the planes of a strip this long stay in the first-level cache.
constexpr int64_t longestStrip = 32;
/// Up to this height, the weights of a few blocks serve all rows before the next are fetched.
constexpr int64_t smallHeight = 8;
constexpr int64_t blocksPerPart = 8;
/// Outputs in a tile, each with two registers of sums.
constexpr int64_t tilePoints = 4;
/// Instructions interleave within each 128 bits, which hold this many int32.
constexpr int sumsPerPart = 4;

bool isSameEverywhere(const Expr &bias) {
  return !bias.usesAxis(HeightAxis) && !bias.usesAxis(WidthAxis);
}

/// The channels in the lanes of `registers`, which took turns at `together` of them.
std::vector<int> dealtOut(int channels, int registers, int together) {
  std::vector<int> order;
  for (int turn = 0; turn < registers; ++turn)
    for (int lane = 0; lane < channels / registers; ++lane)
      order.push_back((lane / together * registers + turn) * together + lane % together);
  return order;
}

int32_t negativePartOf(std::span<const int32_t> weights) {
  int32_t sum = 0;
  for (int32_t weight : weights)
    sum += std::max(-weight, 0);
  return sum;
}

class PairsEmitter {
public:
  /// `operand` is Int16, or UInt8 for safe windows.
  PairsEmitter(StepEmitter &step, const Depthwise &layer, ElemKind operand)
      : step_(step), layer_(layer), stores_(layer.stores),
        bias_(takeBias(stores_, isSameEverywhere)), pairs_(layer, 1), operand_(operand),
        perLane_(isOfBytes() ? 2 : 1),
        lanes_(static_cast<int>(std::bit_floor<uint64_t>(
            std::min<int64_t>(layer.channels / 2 / perLane_, step.target().lanes())))),
        pairOrder_(dealtOut(blockChannels(), 2, perLane_ * sumsPerPart)),
        order_(dealtOut(blockChannels(), 2 * perLane_, sumsPerPart)) {
    chooseTile();
  }

  double cycles() const {
    constexpr double instructionsPerCycle = 3;
    return instructions(pairs_, tileWidth_) * layer_.batches.bounds().highest *
           ceilDiv(layer_.channels, blockChannels()) / instructionsPerCycle;
  }

  StepShape emit() {
    Value *packed = step_.addConstant(pack());
    planes_ = step_.scratch((stripLength_ + pairs_.reach()) * columnBytes());
    int64_t blocks = ceilDiv(layer_.channels, blockChannels());
    // Threads share a small image by channels, as they do in the product that makes it.
    int64_t parts =
        layer_.height.bounds().highest <= smallHeight ? ceilDiv(blocks, blocksPerPart) : 1;
    int64_t partBlocks = ceilDiv(blocks, parts);
    Shape tiles = {layer_.batches, parts, ceilDiv(layer_.height, pairs_.rows),
                   ceilDiv(layer_.width, stripLength_)};
    step_.forEachTile([&](Value *tile) {
      Values at = step_.split(tile, tiles);
      Value *first = step_.CreateNSWMul(at[1], step_.index(partBlocks));
      step_.loop(first, step_.CreateNSWAdd(first, step_.partOf(blocks, first, partBlocks)),
                 [&](Value *block) {
                   Value *blockBytes =
                       step_.index(headerBytes() + pairs_.termCount() * pairBytes());
                   emitStrip({at[0], step_.blockStart(at[2], pairs_.rows, layer_.height),
                              step_.blockStart(at[3], stripLength_, layer_.width),
                              step_.blockStart(block, blockChannels(), layer_.channels)},
                             step_.advance(packed, step_.CreateNSWMul(block, blockBytes)));
                 });
    });
    return {elementCount(tiles), cycles(),
            concat("depthwise by ", isOfBytes() ? "byte " : "", "pairs, ", pairs_.rows, "x",
                   tileWidth_, "x", blockChannels(), " tiles")};
  }

private:
  struct Tile {
    Value *input; ///< These two are at its first column.
    Value *planes;
    Value *weights;
    Value *startingSums;
    int64_t width;
    bool mayOverlap;
  };
  /// Input as it multiplies, by its distance from a tile's.
  using Words = std::map<int64_t, Value *>;

  int64_t columnBytes() const { return std::ssize(pairs_.planes) * pairBytes(); }
  bool isOfBytes() const { return operand_ == UInt8; }
  int blockChannels() const { return 2 * perLane_ * lanes_; }
  /// Two registers: a pair of operands, or their sum, for each channel in a block.
  int64_t pairBytes() const { return 2 * sizeOf(Int32) * lanes_; }
  int64_t startsBytes() const { return blockChannels() * sizeOf(Int32); }
  int64_t headerBytes() const { return startsBytes() + (isOfBytes() ? pairBytes() : 0); }

  /// In a short row, a last tile that overlaps would repeat too much. It gets code of its own.
  bool hasExactRest() const {
    return layer_.width.isConstant() && layer_.width.value() < 3 * tilePoints;
  }

  /// For one block of channels in one image. A tile also waits for its epilogue to drain.
  double instructions(const TapPairs &pairs, int64_t tileWidth) const {
    constexpr double perPlane = 4, perTile = 16, widening = 8;
    bool isFused = !isOfBytes() && !step_.target().hasNeon() &&
                   hasInstruction(step_.target(), Primitive::DotWords);
    double perTerm = isFused ? 2 : 4;
    double epilogue = 2 * perLane_ * instructionCount(Kernel{.stores = stores_}.expressions()) +
                      (isOfBytes() ? widening : 0);
    double column =
        perPlane * pairs.planes.size() + perTerm * pairs.termCount() + pairs.rows * epilogue;
    int64_t width = layer_.width.bounds().highest;
    return ceilDiv(layer_.height.bounds().highest, pairs.rows) *
           (column * (hasExactRest() ? width : roundUp(width, tileWidth)) +
            ceilDiv(width, tileWidth) * (perTile + epilogue));
  }

  void chooseTile() {
    int64_t width = layer_.width.bounds().highest;
    int64_t points = step_.target().prefersSmallCode() ? 1 : tilePoints;
    for (int rows = 1; rows <= std::min<int64_t>(layer_.height.bounds().lowest, 2); ++rows) {
      TapPairs pairs(layer_, rows);
      for (int64_t tileWidth = 1; tileWidth <= std::min(points / rows, width); ++tileWidth)
        if (instructions(pairs, tileWidth) <= instructions(pairs_, tileWidth_)) {
          pairs_ = pairs;
          tileWidth_ = tileWidth;
        }
    }
    stripLength_ =
        std::min(roundUp(ceilDiv(width, ceilDiv(width, longestStrip)), tileWidth_), width);
  }

  /// For each block of channels: the starting sums, then each term's weights. Between them bytes
  /// have the starts of their 16-bit lanes, which leave no sum negative and are taken back after.
  Tensor pack() const {
    std::vector<uint8_t> packed;
    auto put = [&](int64_t value, int64_t bytes) {
      for (int64_t i = 0; i < bytes; ++i)
        packed.push_back(static_cast<uint8_t>(value >> 8 * i));
    };
    for (int64_t block = 0; block < ceilDiv(layer_.channels, blockChannels()); ++block) {
      std::vector<std::vector<int32_t>> rows(blockChannels());
      for (int64_t channel = blockStart(block, blockChannels(), layer_.channels); auto &row : rows)
        row = layer_.weights.row(0, channel++);
      auto lift = [&](int channel) {
        return isOfBytes() ? UINT8_MAX * negativePartOf(rows[channel]) : 0;
      };
      for (int channel : order_)
        put(layer_.weights.startingSum(rows[channel]) - lift(channel), sizeOf(Int32));
      for (int channel : pairOrder_)
        put(lift(channel), isOfBytes() ? sizeOf(Int16) : 0);
      for (const TapPairs::Plane &plane : pairs_.planes)
        for (const TapPairs::Term &term : plane.terms)
          for (int channel : pairOrder_)
            for (int tap : term.taps)
              put(tap == TapPairs::noTap ? 0 : rows[channel][tap], sizeOf(operand_));
    }
    return Tensor::of({std::ssize(packed)}, packed);
  }

  void emitStrip(const Values &axes, Value *packed) {
    Dim length = min(layer_.width, stripLength_);
    Value *input = ExprEmitter(step_, {axes}).address(layer_.input.buffer, layer_.input.index);
    for (size_t plane = 0; plane < pairs_.planes.size(); ++plane)
      for (int64_t shift = 0; shift < pairs_.planes[plane].reach; ++shift) {
        Words words;
        std::array<Value *, 2> halves =
            interleave(input, plane, shift, shift >= pairs_.planes[plane].secondStart, words);
        for (int half = 0; half < 2; ++half)
          step_.CreateAlignedStore(halves[half], planeAddress(planes_, plane, shift, half),
                                   llvm::Align(1));
      }

    Value *start = step_.load(step_.typeOf(Int32, blockChannels()), packed);
    if (bias_)
      start = step_.CreateAdd(start, ExprEmitter(step_, pointsAt(axes, nullptr)).emit(*bias_));
    auto emitAt = [&](Value *column, int64_t width, bool mayOverlap) {
      emitTile(
          axes, column,
          {step_.advance(input, step_.CreateNSWMul(column, step_.index(layer_.widthStride *
                                                                       sizeOf(layer_.inputKind)))),
           step_.advance(planes_, step_.CreateNSWMul(column, step_.index(columnBytes()))), packed,
           start, width, mayOverlap});
    };
    auto emitTiles = [&](const Dim &columns, int64_t width) {
      step_.loop(ceilDiv(columns, width), [&](Value *tile) {
        emitAt(step_.blockStart(tile, width, columns), width, !isMultiple(columns, width));
      });
      return Values();
    };
    int64_t rest = hasExactRest() ? stripLength_ % tileWidth_ : 0;
    step_.ifAtLeast(
        length, tileWidth_, [&] { return emitTiles(length - rest, tileWidth_); },
        [&] { return emitTiles(length, 1); });
    if (rest > 0)
      emitAt(step_.index(stripLength_ - rest), rest, false);
  }

  Value *planeAddress(Value *planes, size_t plane, int64_t shift, int half) {
    return step_.advance(planes,
                         shift * columnBytes() + plane * pairBytes() + half * pairBytes() / 2);
  }

  /// The two registers of one column of a plane.
  std::array<Value *, 2> interleave(Value *input, size_t plane, int64_t shift, bool hasSecond,
                                    Words &known) {
    auto wordsOf = [&](int line) {
      int64_t distance = pairs_.planes[plane].offsets[line] + shift * layer_.widthStride;
      Value *&words = known[distance];
      if (!words) {
        Value *codes = step_.load(step_.typeOf(layer_.inputKind, blockChannels()),
                                  step_.advance(input, distance * sizeOf(layer_.inputKind)));
        // LLVM would otherwise shuffle the bytes first, in more instructions.
        words = emitFence(step_, step_.target(),
                          {{step_.convert(codes, layer_.inputKind, operand_)}})[0];
      }
      return words;
    };
    Value *first = wordsOf(0);
    return zipped(first, wordsOf(hasSecond ? 1 : 0));
  }

  /// Two registers, with their elements in turn.
  std::array<Value *, 2> zipped(Value *first, Value *second) {
    int bits = static_cast<int>(first->getType()->getScalarSizeInBits());
    int count = lanes_ * 32 / bits;
    std::vector<int> order = dealtOut(count, 2, 64 / bits);
    std::array<Value *, 2> halves{};
    for (int half = 0; half < 2; ++half) {
      std::vector<int> mask;
      for (int element : std::span(order).subspan(half * count / 2, count / 2))
        mask.insert(mask.end(), {element, element + count});
      halves[half] = step_.CreateBitCast(step_.CreateShuffleVector(first, second, mask),
                                         step_.typeOf(Int32, lanes_));
    }
    return halves;
  }

  /// Gives the first register of each column that is new to the tile. The second waits in memory.
  std::map<int64_t, Value *> addColumns(const Tile &tile, size_t plane) {
    std::map<int64_t, Value *> firstHalves;
    Words words;
    int64_t reach = pairs_.planes[plane].reach;
    for (int64_t shift = reach; shift < reach + tile.width; ++shift) {
      std::array<Value *, 2> halves = interleave(tile.input, plane, shift, true, words);
      firstHalves[shift] = halves[0];
      bool isReadLater = shift >= tile.width || tile.mayOverlap;
      for (int half = isReadLater ? 0 : 1; half < 2; ++half)
        step_.CreateAlignedStore(halves[half], planeAddress(tile.planes, plane, shift, half),
                                 llvm::Align(1));
    }
    return firstHalves;
  }

  /// One register of each output in the tile, a row after the other.
  Values sumsOf(const Tile &tile, int half) {
    llvm::Type *type = step_.typeOf(Int32, lanes_);
    Value *weights = step_.advance(tile.weights, half * pairBytes() / 2);
    Values sums(pairs_.rows * tile.width,
                isOfBytes() ? step_.load(type, step_.advance(weights, startsBytes()))
                            : step_.lanesOf(tile.startingSums, half * lanes_, lanes_));
    int64_t position = 0;
    for (size_t plane = 0; plane < pairs_.planes.size(); ++plane) {
      std::map<int64_t, Value *> columns = half == 0 ? addColumns(tile, plane) : Words();
      for (const TapPairs::Term &term : pairs_.planes[plane].terms) {
        Value *weight =
            step_.load(type, step_.advance(weights, headerBytes() + position++ * pairBytes()));
        std::span<Value *> row = std::span(sums).subspan(term.row * tile.width, tile.width);
        for (int64_t x = 0; x < tile.width; ++x) {
          Value *&pair = columns[x + term.shift];
          if (!pair)
            pair = step_.load(type, planeAddress(tile.planes, plane, x + term.shift, half));
          row[x] = addProducts(row[x], pair, weight);
        }
        std::ranges::copy(emitFence(step_, step_.target(), row), row.begin());
      }
    }
    return sums;
  }

  Value *asWords(Value *lanes) {
    return step_.CreateBitCast(lanes, step_.typeOf(Int16, 2 * lanes_));
  }

  Value *addProducts(Value *sum, Value *pair, Value *weights) {
    if (!isOfBytes())
      return step_.primitive(Primitive::DotWords, {sum, pair, weights});
    Value *products = step_.primitive(Primitive::MultiplyBytePairs, {pair, weights});
    return step_.CreateBitCast(step_.CreateAdd(asWords(sum), asWords(products)), sum->getType());
  }

  /// One output's int32 sums, from its two registers.
  Value *wholeSums(const Tile &tile, const Values &halves) {
    if (!isOfBytes())
      return step_.joinLanes(halves);
    Values quarters;
    for (Value *half : halves)
      for (Value *quarter :
           zipped(asWords(half), asWords(llvm::Constant::getNullValue(half->getType()))))
        quarters.push_back(quarter);
    return step_.CreateAdd(step_.joinLanes(quarters), tile.startingSums);
  }

  VectorPoints pointsAt(const Values &axes, Value *sums) const {
    return {axes, ChannelAxis, blockChannels(), sums, false, order_};
  }

  void emitTile(const Values &strip, Value *column, const Tile &tile) {
    Values first = sumsOf(tile, 0);
    Values second = sumsOf(tile, 1);
    std::vector<VectorPoints> outputs;
    for (int64_t i = 0; i < std::ssize(first); ++i) {
      Values axes = strip;
      axes[HeightAxis] = step_.CreateNSWAdd(axes[HeightAxis], step_.index(i / tile.width));
      axes[WidthAxis] = step_.CreateNSWAdd(step_.CreateNSWAdd(axes[WidthAxis], column),
                                           step_.index(i % tile.width));
      outputs.push_back(pointsAt(axes, wholeSums(tile, {first[i], second[i]})));
    }
    emitStoresAt(step_, outputs, stores_);
  }

  StepEmitter &step_;
  const Depthwise &layer_;
  std::vector<Store> stores_;
  std::optional<Expr> bias_;
  TapPairs pairs_;
  ElemKind operand_;
  int perLane_; ///< Channels in 32 bits of a plane.
  int lanes_;
  /// The channel of each pair in two registers, and of each int32 sum. Narrowing the sums puts them
  /// right for nothing.
  std::vector<int> pairOrder_, order_;
  int64_t tileWidth_ = 1;
  int64_t stripLength_ = 1;
  Value *planes_ = nullptr;
};

bool allowsBytes(const Target &target, const Depthwise &layer) {
  if (layer.inputKind != UInt8 || layer.channels < 4 * sumsPerPart ||
      !hasInstruction(target, Primitive::MultiplyBytePairs))
    return false;
  for (int64_t channel = 0; channel < layer.channels; ++channel)
    if (!isSafeWindow(layer.weights.row(0, channel)))
      return false;
  return true;
}

} // namespace

std::optional<StepShape> emitDepthwiseByPairs(StepEmitter &step, const Depthwise &layer) {
  int64_t taps = layer.weights.depth();
  if (layer.sumKind != Int32 || layer.channels < 2 * sumsPerPart || taps < 2 || taps > maxTaps)
    return std::nullopt;
  PairsEmitter words(step, layer, Int16);
  if (allowsBytes(step.target(), layer))
    if (PairsEmitter bytes(step, layer, UInt8); bytes.cycles() < words.cycles())
      return bytes.emit();
  return words.emit();
}

} // namespace qc::cpu
