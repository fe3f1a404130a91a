// Depthwise convolution of integers, two taps at a time (TapPairs.h). For one block of channels, a
// tile moves along a strip of outputs. It widens and interleaves the columns that are new to it,
// and leaves them in scratch memory for the tiles that follow.
#include "Depthwise.h"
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
/// Instructions interleave within each 128 bits, which hold this many sums.
constexpr int sumsPerPart = 4;

bool isSameEverywhere(const Expr &bias) {
  return !bias.usesAxis(HeightAxis) && !bias.usesAxis(WidthAxis);
}

class PairsEmitter {
public:
  PairsEmitter(StepEmitter &step, const Depthwise &layer)
      : step_(step), layer_(layer), stores_(layer.stores),
        bias_(takeBias(stores_, isSameEverywhere)), pairs_(layer, 1),
        lanes_(static_cast<int>(std::bit_floor<uint64_t>(
            std::min<int64_t>(layer.channels / 2, step.target().lanes())))) {
    for (int half = 0; half < 2; ++half)
      for (int lane = 0; lane < lanes_; ++lane)
        order_.push_back((lane / sumsPerPart * 2 + half) * sumsPerPart + lane % sumsPerPart);
    chooseTile();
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
                   Value *blockBytes = step_.index((1 + pairs_.termCount()) * pairBytes());
                   emitStrip({at[0], step_.blockStart(at[2], pairs_.rows, layer_.height),
                              step_.blockStart(at[3], stripLength_, layer_.width),
                              step_.blockStart(block, blockChannels(), layer_.channels)},
                             step_.advance(packed, step_.CreateNSWMul(block, blockBytes)));
                 });
    });
    constexpr double instructionsPerCycle = 3;
    return {elementCount(tiles),
            instructions(pairs_, tileWidth_) * layer_.batches.bounds().highest * blocks /
                instructionsPerCycle,
            concat("depthwise by pairs, ", pairs_.rows, "x", tileWidth_, "x", blockChannels(),
                   " tiles")};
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
  /// Widened input, by its distance from a tile's.
  using Words = std::map<int64_t, Value *>;

  int64_t columnBytes() const { return std::ssize(pairs_.planes) * pairBytes(); }
  int blockChannels() const { return 2 * lanes_; }
  /// Of a pair of words, or a sum, for each channel in a block.
  int64_t pairBytes() const { return blockChannels() * sizeOf(Int32); }

  /// In a short row, a last tile that overlaps would repeat too much. It gets code of its own.
  bool hasExactRest() const {
    return layer_.width.isConstant() && layer_.width.value() < 3 * tilePoints;
  }

  /// For one block of channels in one image. A tile also waits for its epilogue to drain.
  double instructions(const TapPairs &pairs, int64_t tileWidth) const {
    constexpr double perPlane = 4, perTerm = 4, perTile = 16;
    double epilogue = 2 * instructionCount(Kernel{.stores = stores_}.expressions());
    double column =
        perPlane * pairs.planes.size() + perTerm * pairs.termCount() + pairs.rows * epilogue;
    int64_t width = layer_.width.bounds().highest;
    return ceilDiv(layer_.height.bounds().highest, pairs.rows) *
           (column * (hasExactRest() ? width : roundUp(width, tileWidth)) +
            ceilDiv(width, tileWidth) * (perTile + epilogue));
  }

  void chooseTile() {
    int64_t width = layer_.width.bounds().highest;
    for (int rows = 1; rows <= std::min<int64_t>(layer_.height.bounds().lowest, 2); ++rows) {
      TapPairs pairs(layer_, rows);
      for (int64_t tileWidth = 1; tileWidth <= std::min(tilePoints / rows, width); ++tileWidth)
        if (instructions(pairs, tileWidth) <= instructions(pairs_, tileWidth_)) {
          pairs_ = pairs;
          tileWidth_ = tileWidth;
        }
    }
    stripLength_ =
        std::min(roundUp(ceilDiv(width, ceilDiv(width, longestStrip)), tileWidth_), width);
  }

  /// For each block of channels: the starting sums, then each term's weights.
  Tensor pack() const {
    std::vector<uint32_t> packed;
    for (int64_t block = 0; block < ceilDiv(layer_.channels, blockChannels()); ++block) {
      std::vector<std::vector<int32_t>> rows;
      for (int channel : order_) {
        rows.push_back(
            layer_.weights.row(0, blockStart(block, blockChannels(), layer_.channels) + channel));
        packed.push_back(layer_.weights.startingSum(rows.back()));
      }
      for (const TapPairs::Plane &plane : pairs_.planes)
        for (const TapPairs::Term &term : plane.terms)
          for (const std::vector<int32_t> &row : rows) {
            auto word = [&](int tap) -> uint32_t {
              return tap == TapPairs::noTap ? 0 : row[tap] & 0xffff;
            };
            packed.push_back(word(term.taps[0]) | word(term.taps[1]) << 16);
          }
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
        words =
            emitFence(step_, step_.target(), {{step_.convert(codes, layer_.inputKind, Int16)}})[0];
      }
      return words;
    };
    Value *first = wordsOf(0);
    Value *second = wordsOf(hasSecond ? 1 : 0);
    std::array<Value *, 2> halves{};
    for (int half = 0; half < 2; ++half) {
      std::vector<int> mask;
      for (int channel : std::span(order_).subspan(half * lanes_, lanes_))
        mask.insert(mask.end(), {channel, channel + blockChannels()});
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
    Values sums(pairs_.rows * tile.width, step_.lanesOf(tile.startingSums, half * lanes_, lanes_));
    llvm::Type *type = step_.typeOf(Int32, lanes_);
    int64_t position = 0;
    for (size_t plane = 0; plane < pairs_.planes.size(); ++plane) {
      std::map<int64_t, Value *> columns = half == 0 ? addColumns(tile, plane) : Words();
      for (const TapPairs::Term &term : pairs_.planes[plane].terms) {
        Value *weight = step_.load(
            type, step_.advance(tile.weights, ++position * pairBytes() + half * pairBytes() / 2));
        std::span<Value *> row = std::span(sums).subspan(term.row * tile.width, tile.width);
        for (int64_t x = 0; x < tile.width; ++x) {
          Value *&pair = columns[x + term.shift];
          if (!pair)
            pair = step_.load(type, planeAddress(tile.planes, plane, x + term.shift, half));
          row[x] = step_.primitive(Primitive::DotWords, {row[x], pair, weight});
        }
        std::ranges::copy(emitFence(step_, step_.target(), row), row.begin());
      }
    }
    return sums;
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
      outputs.push_back(pointsAt(axes, step_.joinLanes({first[i], second[i]})));
    }
    emitStoresAt(step_, outputs, stores_);
  }

  StepEmitter &step_;
  const Depthwise &layer_;
  std::vector<Store> stores_;
  std::optional<Expr> bias_;
  TapPairs pairs_;
  int lanes_;
  /// The channel in each lane of two registers. Narrowing their sums puts it right for nothing.
  std::vector<int> order_;
  int64_t tileWidth_ = 1;
  int64_t stripLength_ = 1;
  Value *planes_ = nullptr;
};

} // namespace

std::optional<StepShape> emitDepthwiseByPairs(StepEmitter &step, const Depthwise &layer) {
  int64_t taps = layer.weights.depth();
  if (layer.sumKind != Int32 || layer.channels < 2 * sumsPerPart || taps < 2 || taps > maxTaps)
    return std::nullopt;
  return PairsEmitter(step, layer).emit();
}

} // namespace qc::cpu
