#include "Weights/ProductWeights.h"

#include "Parallel.h"
#include "qc/Tensor/Codes.h"

#include <cmath>
#include <numeric>

namespace qc {
namespace {

constexpr int64_t defaultBlockSize = 32;
constexpr int64_t tileWidth = 128;
constexpr int64_t rowsTried = 32;
/// Fewer weights than this are not worth a thread.
constexpr int64_t leastSharedSize = 1 << 16;
/// In units of the sums.
constexpr double largestCorrection = 0x1p28;

/// The scale at which a row's products with any 16-bit input sum within int32. That is a quarter
/// faster, which is worth two of the weights' bits.
double scaleForNarrowSums(std::span<const float> row, double bias) {
  constexpr double room = 0x1.fp30;
  double positive = 0, negative = 0;
  for (float weight : row)
    (weight > 0 ? positive : negative) += std::abs(weight);
  return (bias + UINT16_MAX * std::max(positive, negative)) / room;
}

ElemKind storageOf(ProductFormat format) {
  return format.weightBits > 8 ? ElemKind::Int16 : ElemKind::Int8;
}

bool isAllOnes(std::span<const int64_t> values) {
  return std::ranges::count(values, 1) == std::ssize(values);
}

} // namespace

bool isDepthwise(const Graph &graph, const Node &product) {
  const Type &weights = graph.type(product.operands[1]);
  return product.is("Conv") && weights.dim(0) != 1 && weights.dim(1) == 1 &&
         weights.dim(0) == product.attributes.integer("group");
}

ProductWeights::ProductWeights(const Graph &graph, const Node &product, const InputModel &input,
                               const QuantizeOptions &options)
    : product_(product), weights_(*graph.constant(product.operands[1])),
      bias_(product.operands.size() > 2 ? graph.constant(product.operands[2]) : nullptr),
      input_(input), options_(options), isDepthwise_(isDepthwise(graph, product)) {
  Extents shape = weights_.extents();
  int64_t size = weights_.size();
  if (product.is("MatMul")) {
    int64_t outputs = shape.size() > 1 ? shape.back() : 1;
    inputs_ = shape[std::max<size_t>(shape.size(), 2) - 2];
    layOut(size / inputs_ / outputs, outputs, 1, true);
  } else {
    int64_t groups = product.is("FullyConnected") ? 1 : product.attributes.integer("group");
    bool isTransposed = product.is("ConvTranspose");
    inputs_ = isTransposed ? shape[0] / groups : shape[1];
    layOut(groups, isTransposed ? shape[1] : shape[0] / groups, size / shape[0] / shape[1],
           isTransposed);
  }
  bool joinsPositions = inputs_ % 4 != 0 && product.is("Conv") && groups_ == 1 &&
                        isAllOnes(product.attributes.integers("dilations"));
  stretch_ = inputs_ * (joinsPositions ? shape.back() : 1);
  for (const LowerTriangle &block : input.blocks)
    for (int64_t i = 0; i < block.size(); ++i)
      importance_.push_back(block.row(i)[i]);
  importance_.resize(groups_ * depth(), 1);
}

/// The weights are [groups, outputs, inputs, window], or with inputs before outputs.
void ProductWeights::layOut(int64_t groups, int64_t outputs, int64_t window, bool inputsFirst) {
  groups_ = groups;
  for (int64_t group = 0; group < groups; ++group)
    for (int64_t output = 0; output < outputs; ++output)
      rowStarts_.push_back((group * outputs * inputs_ + output * (inputsFirst ? 1 : inputs_)) *
                           window);
  for (int64_t tap = 0; tap < window; ++tap)
    for (int64_t input = 0; input < inputs_; ++input)
      positions_.push_back(input * (inputsFirst ? outputs : 1) * window + tap);
}

bool ProductWeights::allowsRuns() const {
  if (isDepthwise_)
    return options_.granularity != Granularity::Tensor;
  return inputs_ % 4 == 0 || !product_.is("ConvTranspose");
}

std::span<const float> ProductWeights::importanceOf(int64_t group) const {
  return std::span(importance_).subspan(group * depth(), depth());
}

CodeGrid ProductWeights::gridOf(ProductFormat format) const {
  auto highest = static_cast<float>((1 << (format.weightBits - 1)) - 1);
  int runLength = isDepthwise_ ? 0 : format.runLength;
  // OpenVINO pairs channels within each position of the window. These codes are safe in any pair.
  if (options_.exportFor == ExportTarget::OpenVino && runLength > 0 && inputs_ % 2 != 0)
    highest = std::min(highest, safeRunSum / 2);
  // Each position in a transposed convolution's window feeds another output, so none is a
  // neighbour of the others.
  bool hasWindow = !product_.is("ConvTranspose") || format.runLength > 1;
  return {format.weightBits == 4 ? -highest - 1 : -highest, highest, runLength,
          hasWindow ? inputs_ : depth(), stretch_};
}

void ProductWeights::gather(int64_t row, Floats &values) const {
  const float *first = &weights_.values<float>()[rowStarts_[row]];
  values.resize(values.size() + depth());
  std::ranges::transform(positions_, values.end() - depth(),
                         [&](int64_t position) { return first[position]; });
}

/// The bias must fit int32, and with 8-bit operands so must the sum of any input's products with
/// it.
double ProductWeights::leastScaleFor(int64_t row, std::span<const float> values,
                                     ProductFormat format, double inputScale) const {
  // The other half of the range is for what rounding adds, and for the bias's correction.
  constexpr double room = 0x1p30;
  constexpr double widestInput = 255;
  double magnitudes = 0;
  if (format.inputBits == 8 && format.weightBits == 8)
    for (float weight : values)
      magnitudes += std::abs(weight);
  bool joinsSum = bias_ && options_.biasBits == 32;
  double bias = joinsSum && inputScale > 0 ? std::abs(bias_->values<float>()[row]) / inputScale : 0;
  return (bias + widestInput * magnitudes) / room;
}

float ProductWeights::scaleOf(std::span<const int64_t> rows, ProductFormat format,
                              std::optional<float> inputScale) const {
  Floats values;
  double scale = 0;
  for (int64_t row : rows) {
    gather(row, values);
    scale = std::max(
        scale, leastScaleFor(row, std::span(values).last(depth()), format, inputScale.value_or(0)));
  }
  scale = std::max(scale, bestScale(values, importanceOf(groupOf(rows[0])), gridOf(format)));
  if (format.weightBits == wideWeightBits && rows.size() == 1) {
    double bias = bias_ && inputScale ? std::abs(bias_->values<float>()[rows[0]]) / *inputScale : 0;
    double fitting = scaleForNarrowSums(values, bias);
    scale = fitting < 4 * scale ? std::max(scale, fitting) : scale;
  }
  // Any scale serves a dead channel. The scale of the sums must be a normal number too.
  scale = std::max(scale > 0 ? scale : 1, double{smallestScale} / inputScale.value_or(1));
  if (isDepthwise_ && format.runLength > 0)
    return scaleOfSafeWindow(rows[0], format, std::max<double>(scale, windowLoad(values)));
  return legalScale(scale, options_.schema);
}

/// So few weights round much better with some scales than with their neighbours.
float ProductWeights::scaleOfSafeWindow(int64_t row, ProductFormat format, double least) const {
  constexpr int64_t scalesTried = 16;
  constexpr double growth = 1.008;
  const Ints copies(scalesTried, row);
  std::optional<std::pair<double, float>> best;
  while (!best && least < largestScale) {
    Floats scales(scalesTried);
    for (float &scale : scales)
      scale = legalScale(std::exchange(least, least * growth), options_.schema);
    RoundedTile rounded = round(copies, format, scales, depth());
    Floats codes(depth());
    for (int64_t i = 0; i < scalesTried; ++i) {
      for (int64_t k = 0; k < depth(); ++k)
        codes[k] = rounded.codes[k * scalesTried + i];
      if (windowLoad(codes) <= 1 && (!best || rounded.noise[i] < best->first))
        best = {rounded.noise[i], scales[i]};
    }
  }
  return best ? best->second : legalScale(least, options_.schema);
}

/// A transposed convolution's groups, like a stack's matrices, share the axis of their scales.
std::vector<Ints> ProductWeights::rowsSharingScales() const {
  Granularity granularity = options_.granularity;
  bool repeatsChannels = product_.is("ConvTranspose") || product_.is("MatMul");
  int64_t perGroup = rowCount() / groups_;
  // ONNX Runtime refuses a scale for each column of a stack of matrices.
  if (product_.is("MatMul") && weights_.type().rank() != 2)
    granularity = Granularity::Tensor;
  std::vector<Ints> sets;
  for (int64_t row = 0; row < rowCount(); ++row) {
    size_t set = 0;
    if (granularity == Granularity::Channel)
      set = repeatsChannels ? row % perGroup : row;
    else if (granularity == Granularity::Group && !repeatsChannels)
      set = groupOf(row);
    sets.resize(std::max(sets.size(), set + 1));
    sets[set].push_back(row);
  }
  return sets;
}

Result<Quantization> ProductWeights::rowScales(ProductFormat format,
                                               std::optional<float> inputScale) const {
  std::vector<Ints> sets = rowsSharingScales();
  Quantization grid{storageOf(format)};
  if (sets.size() > 1 || (options_.granularity == Granularity::Channel && !product_.is("MatMul")))
    grid.axis = product_.op->weightChannelAxis(weights_.type());
  grid.scales.resize(grid.axis ? weights_.type().dim(*grid.axis).value() : 1);
  grid.offsets.resize(grid.scales.size());
  forEachInParallel(std::ssize(sets), weights_.size() < leastSharedSize ? 1 : options_.threads,
                    [&](int64_t set) {
                      float scale = scaleOf(sets[set], format, inputScale);
                      for (int64_t row : sets[set])
                        grid.scales[row % grid.scales.size()] = scale;
                    });
  if (std::ranges::max(grid.scales) * inputScale.value_or(1) > largestScale)
    return unsupported("its sums are too large for float32");
  return grid;
}

Quantization ProductWeights::blockScales(ProductFormat format) const {
  int64_t size = options_.blockSize != 0 ? options_.blockSize : defaultBlockSize;
  Quantization grid{.axis = 1, .blockSize = size, .isBlocked = true, .isFourBit = true};
  int64_t perRow = ceilDiv(depth(), size);
  grid.scales.resize(rowCount() * perRow);
  grid.offsets.resize(grid.scales.size());
  forEachInParallel(rowCount(), options_.threads, [&](int64_t row) {
    std::span<const float> values = weights_.values<float>().subspan(rowStarts_[row], depth());
    for (int64_t first = 0; first < depth(); first += size)
      grid.scales[row * perRow + first / size] = bestBlockScale(
          values.subspan(first, std::min(size, depth() - first)), gridOf(format), options_.schema);
  });
  return grid;
}

RoundedTile ProductWeights::round(std::span<const int64_t> rows, ProductFormat format,
                                  Floats scales, int64_t blockSize) const {
  WeightTile tile{std::ssize(rows), Floats(rows.size() * depth()), std::move(scales), blockSize};
  const float *weights = weights_.values<float>().data();
  float *next = tile.weights.data();
  for (int64_t position : positions_)
    for (int64_t row : rows)
      *next++ = weights[rowStarts_[row] + position];
  int64_t group = groupOf(rows[0]);
  size_t blocks = input_.blocks.size() / groups_;
  return roundTile(std::move(tile), gridOf(format),
                   std::span(input_.blocks).subspan(group * blocks, blocks), importanceOf(group));
}

double ProductWeights::noise(ProductFormat format, std::span<const double> gains) const {
  // Rows are tried in proportion to how much they are likely to matter.
  std::vector<double> upTo(rowCount());
  for (int64_t row = 0; row < rowCount(); ++row) {
    const float *first = &weights_.values<float>()[rowStarts_[row]];
    double squares = 0;
    for (int64_t k = 0; k < depth(); k += ceilDiv(depth(), 64))
      squares += double{first[positions_[k]]} * first[positions_[k]];
    upTo[row] = (row > 0 ? upTo[row - 1] : 0) + squares * gains[row];
  }
  if (!std::isnormal(upTo.back()))
    return 0;
  std::map<int64_t, Ints> tried;
  for (int64_t i = 0; i < rowsTried; ++i) {
    int64_t row =
        std::ranges::lower_bound(upTo, upTo.back() * (i + 0.5) / rowsTried) - upTo.begin();
    tried[groupOf(row)].push_back(row);
  }
  double total = 0;
  for (const auto &[group, rows] : tried) {
    Floats scales;
    for (int64_t row : rows)
      scales.push_back(scaleOf({&row, 1}, format, {}));
    RoundedTile rounded = round(rows, format, std::move(scales), depth());
    for (size_t i = 0; i < rows.size(); ++i)
      total += rounded.noise[i] * gains[rows[i]] /
               (upTo[rows[i]] - (rows[i] > 0 ? upTo[rows[i] - 1] : 0));
  }
  return total * upTo.back() / rowsTried;
}

double ProductWeights::energy() const {
  double squares = 0;
  for (float weight : weights_.values<float>())
    squares += double{weight} * weight;
  return squares;
}

/// `shifts` gets what the errors add to the mean of each output channel.
void ProductWeights::encodeTile(std::span<const int64_t> rows, ProductFormat format, Tensor &codes,
                                std::span<double> shifts) const {
  const Quantization &grid = codes.type().quantization();
  int64_t blockSize = grid.isBlocked ? grid.blockSize : depth();
  int64_t perRow = ceilDiv(depth(), blockSize);
  Floats scales;
  for (int64_t block = 0; block < perRow; ++block)
    for (int64_t row : rows)
      scales.push_back(grid.scales[(row * perRow + block) % grid.scales.size()]);
  RoundedTile rounded = round(rows, format, scales, blockSize);
  const float *weights = weights_.values<float>().data();
  auto store = [&](auto *target) {
    for (int64_t k = 0; k < depth(); ++k) {
      double mean = input_.means.empty() ? 0 : input_.means[groupOf(rows[0]) * depth() + k];
      const float *scale = &scales[k / blockSize * rows.size()];
      const float *code = &rounded.codes[k * rows.size()];
      for (size_t n = 0; n < rows.size(); ++n) {
        int64_t at = rowStarts_[rows[n]] + positions_[k];
        target[at] = static_cast<int16_t>(code[n]);
        shifts[rows[n]] += (double{code[n]} * scale[n] - weights[at]) * mean;
      }
    }
  };
  if (grid.storage == ElemKind::Int16)
    store(codes.mutableValues<int16_t>().data());
  else
    store(codes.mutableValues<int8_t>().data());
}

Result<Tensor> ProductWeights::encodeBias(const Tensor &bias, const Quantization &weights,
                                          const std::optional<Quantization> &input) const {
  if (!input || weights.isBlocked)
    return bias;
  if (int bits = options_.biasBits; bits < 32) {
    auto [min, max] = std::ranges::minmax(bias.values<float>());
    bool isWide = bits == 16 || input->storage == ElemKind::Int16;
    return quantizeTensor(bias, chooseParameters({min, max}, options_.schema,
                                                 isWide ? ElemKind::Int16 : ElemKind::Int8));
  }
  Floats scales(weights.axis ? bias.size() : 1);
  for (size_t c = 0; c < scales.size(); ++c)
    scales[c] = input->scales[0] * weights.scales[c % weights.scales.size()];
  Tensor codes = quantizeTensor(bias, {ElemKind::Int32, scales, std::vector<int32_t>(scales.size()),
                                       weights.axis ? std::optional(0) : std::nullopt});
  auto isSaturated = [](int64_t code) { return std::abs(code) >= highestOf(ElemKind::Int32); };
  if (std::ranges::any_of(codes.values<int32_t>(), isSaturated))
    return unsupported("its bias does not fit 32 bits at any scale");
  return codes;
}

Result<EncodedWeights> ProductWeights::encode(ProductFormat format,
                                              const std::optional<Quantization> &input) const {
  std::optional<float> inputScale = input ? std::optional(input->scales[0]) : std::nullopt;
  Quantization grid =
      format.weightBits == 4 ? blockScales(format) : QC_TRY(rowScales(format, inputScale));
  EncodedWeights encoded{Tensor(Type(grid, weights_.type().shape()))};

  Ints rows(rowCount());
  std::iota(rows.begin(), rows.end(), 0);
  int64_t perGroup = rowCount() / groups_;
  int64_t tiles = ceilDiv(perGroup, tileWidth);
  std::vector<double> shifts(rowCount());
  forEachInParallel(groups_ * tiles, weights_.size() < leastSharedSize ? 1 : options_.threads,
                    [&](int64_t tile) {
                      int64_t first = tile % tiles * tileWidth;
                      encodeTile(std::span(rows).subspan(tile / tiles * perGroup + first,
                                                         std::min(tileWidth, perGroup - first)),
                                 format, encoded.weights, shifts);
                    });

  // Without samples the correction is large, and it would swamp a stream's quiet steps, which
  // run-time scales are for. Nor is it worth a bias where there was none.
  bool isComputed = !bias_ && product_.operands.size() > 2;
  if (isComputed || (input_.blocks.empty() && (!bias_ || (!input && !options_.states.empty()))))
    return encoded;
  Tensor bias = bias_ ? *bias_ : Tensor(Type(ElemKind::Float32, {rowCount()}));
  std::span<float> values = bias.mutableValues<float>();
  for (int64_t row = 0; row < rowCount(); ++row) {
    double limit = inputScale && !grid.isBlocked
                       ? largestCorrection * *inputScale * grid.scales[row % grid.scales.size()]
                       : largestScale;
    values[row] -= static_cast<float>(std::clamp(shifts[row], -limit, limit));
  }
  encoded.bias = QC_TRY(encodeBias(bias, grid, input));
  return encoded;
}

} // namespace qc
