#include "Weights/InputMoments.h"

#include "qc/Kernel/Index.h"

#include <cmath>
#include <numeric>

namespace qc {
namespace {

constexpr int64_t rowsAtOnce = 256;

/// Rounding can hide errors in directions that the rows happened to miss, and those show on other
/// samples. So the fewer rows there are for a block's size, the less its correlations count.
double dampingFor(int64_t blockSize, int64_t rowCount) {
  return 0.01 + 0.15 * static_cast<double>(blockSize) / static_cast<double>(rowCount);
}

/// A variance's least share of the mean one.
constexpr float leastVariance = 0.002F;

} // namespace

InputMoments::InputMoments(const Graph &graph, const Node &product, int64_t blockSize, int threads)
    : convolution_(product.is("Conv") ? &product : nullptr),
      groups_(convolution_ ? product.attributes.integer("group") : 1), threads_(threads) {
  Extents weights = graph.type(product.operands[1]).extents();
  kernel_.assign(weights.begin() + 2, weights.end());
  inputs_ = weights[1];
  int64_t depth = rowLength() / groups_;
  int64_t count = ceilDiv(depth, blockSize);
  for (int64_t block = 0; block < groups_ * count; ++block) {
    blockStarts_.push_back(block * depth / count);
    blocks_.emplace_back((block + 1) * depth / count - blockStarts_.back());
  }
  wantedRows_ = std::clamp<int64_t>(32 * blocks_[0].size(), 1024, 8192);
  sums_.resize(rowLength());
}

void InputMoments::add(const TensorView &input, double share) {
  Window window;
  Extents positions(input.extents.begin(), input.extents.end() - 1);
  if (convolution_) {
    window = windowOf(convolution_->attributes, shapeOf(input.extents), kernel_).value_or(window);
    for (size_t i = 0; i < window.strides.size(); ++i) {
      int64_t padded = input.extents[i + 2] + window.pads[i] + window.pads[i + kernel_.size()];
      int64_t room = padded - (kernel_[i] - 1) * window.dilations[i] - 1;
      positions[i + 1] = room < 0 ? 0 : room / window.strides[i] + 1;
    }
  }
  int64_t available = product(positions);
  int64_t allowed = std::lround(std::ceil(std::min(share, 1.0) * wantedRows_));
  int64_t count = std::min(allowed - rowCount_, available);
  for (int64_t i = 0; i < count; ++i) {
    // One row from each of `count` equal stretches, at a place that does not repeat.
    int64_t first = i * available / count;
    int64_t flat = first + rowCount_ * 2654435761 % ((i + 1) * available / count - first);
    Extents position(positions.size());
    for (size_t axis = positions.size(); axis-- > 0; flat /= positions[axis])
      position[axis] = flat % positions[axis];
    addRow(input, window, std::move(position));
    if (++rowCount_ % rowsAtOnce == 0)
      flush();
  }
}

void InputMoments::addRow(const TensorView &input, const Window &window, Extents position) {
  pending_.resize(pending_.size() + rowLength());
  float *row = &pending_[pending_.size() - rowLength()];
  int64_t channelStride = convolution_ ? input.strides[1] : input.strides.back();
  size_t leading = position.size() - kernel_.size();
  const float *start = input.data + std::inner_product(position.begin(), position.begin() + leading,
                                                       input.strides.begin(), int64_t{0});
  Extents tap(kernel_.size());
  do {
    int64_t offset = 0;
    bool isInside = true;
    for (size_t i = 0; i < tap.size(); ++i) {
      int64_t at =
          position[i + 1] * window.strides[i] + tap[i] * window.dilations[i] - window.pads[i];
      isInside &= at >= 0 && at < input.extents[i + 2];
      offset += at * input.strides[i + 2];
    }
    for (int64_t group = 0, depth = rowLength() / groups_; isInside && group < groups_; ++group)
      for (int64_t c = 0; c < inputs_; ++c) {
        float value = start[offset + (group * inputs_ + c) * channelStride];
        row[group * depth + c] = std::isfinite(value) ? value : 0;
      }
    row += inputs_;
  } while (nextIndex(tap, kernel_));
}

void InputMoments::flush() {
  int64_t length = rowLength();
  int64_t count = std::ssize(pending_) / length;
  if (origin_.empty()) {
    origin_.resize(length);
    for (int64_t row = 0; row < count; ++row)
      addMultiple(origin_.data(), 1.0F / count, &pending_[row * length], length);
  }
  for (int64_t row = 0; row < count; ++row)
    for (int64_t i = 0; i < length; ++i)
      sums_[i] += pending_[row * length + i] -= origin_[i];
  for (size_t block = 0; block < blocks_.size() && count > 0; ++block)
    blocks_[block].addGram({&pending_[blockStarts_[block]], length}, count, threads_);
  pending_ = Floats();
}

size_t InputMoments::channelOf(int64_t element) const {
  return element / (rowLength() / groups_) * inputs_ + element % inputs_;
}

void InputMoments::describe(InputModel &model, const ChannelScaling *scaling) const {
  auto count = static_cast<double>(rowCount_);
  for (size_t block = 0; block < blocks_.size(); ++block)
    for (int64_t i = 0, at = blockStarts_[block]; i < blocks_[block].size(); ++i, ++at) {
      double mean = sums_[at] / count;
      double factor = scaling ? scaling->factors[channelOf(at)] : 1;
      double shift = scaling ? scaling->shifts[channelOf(at)] : 0;
      model.means.push_back((origin_[at] + mean - shift) * factor);
      model.variances.push_back(std::max(blocks_[block].row(i)[i] / count - mean * mean, 0.0) *
                                factor * factor);
    }
  model.unit = std::accumulate(model.variances.begin(), model.variances.end(), 0.0) / rowLength();
}

std::vector<double> InputMoments::channelVariances() {
  if (rowCount_ < 2)
    return {};
  flush();
  InputModel model;
  describe(model, nullptr);
  std::vector<double> variances(groups_ * inputs_);
  for (int64_t i = 0; i < rowLength(); ++i)
    variances[channelOf(i)] += model.variances[i] / product(kernel_);
  return std::isfinite(model.unit) ? variances : std::vector<double>();
}

/// The means count too, but for no more than the variances: the bias makes up for the rest.
void InputMoments::condition(LowerTriangle &block, int64_t first, const InputModel &model,
                             const ChannelScaling *scaling) const {
  auto count = static_cast<double>(rowCount_);
  double root = std::sqrt(model.unit);
  std::vector<double> factors, offsets, means;
  double energy = 0;
  for (int64_t at = first; at < first + block.size(); ++at) {
    factors.push_back((scaling ? scaling->factors[channelOf(at)] : 1) / root);
    offsets.push_back(sums_[at] / count);
    means.push_back(model.means[at] / root);
    energy += means.back() * means.back();
  }
  double meansWeight = std::min(1.0, block.size() / energy);
  double damping = dampingFor(block.size(), rowCount_);
  for (int64_t i = 0; i < block.size(); ++i) {
    float *row = block.row(i);
    for (int64_t j = 0; j <= i; ++j)
      row[j] =
          static_cast<float>((row[j] / count - offsets[i] * offsets[j]) * factors[i] * factors[j] +
                             meansWeight * means[i] * means[j]);
    row[i] += static_cast<float>(damping * model.variances[first + i] / model.unit) + leastVariance;
  }
}

InputModel InputMoments::finish(const ChannelScaling *scaling) && {
  if (rowCount_ < 2)
    return {};
  flush();
  InputModel model;
  describe(model, scaling);
  if (!std::isnormal(model.unit))
    return {};
  for (size_t block = 0; block < blocks_.size(); ++block) {
    condition(blocks_[block], blockStarts_[block], model, scaling);
    blocks_[block].factor(leastVariance, threads_);
  }
  model.blocks = std::move(blocks_);
  return model;
}

} // namespace qc
