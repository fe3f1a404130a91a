#include "qc/Tensor/Codes.h"

#include "qc/Support/StandardFloats.h"

#include <sys/mman.h>

#include <bit>
#include <cmath>
#include <limits>

namespace qc {
namespace {

/// 32-bit codes do not fit a float32's 24 bits.
template <typename Code>
using WorkingFloat = std::conditional_t<(sizeof(Code) < 4), float, double>;

/// The two directions. Each turns a scale into a factor once, and then converts with that.
template <typename Code>
struct Quantizing {
  using Float = WorkingFloat<Code>;
  using From = float;
  using To = Code;

  static Float factorOf(float scale) { return 1 / static_cast<Float>(scale); }
  static Code convert(float real, Float reciprocal, Float offset) {
    using Bits = std::conditional_t<(sizeof(Code) < 4), int32_t, int64_t>;
    // Adding this leaves no fraction bits, which rounds half to even. The integer is then the low
    // bits of the sum.
    constexpr Float rounder = Float(1.5) / std::numeric_limits<Float>::epsilon();
    constexpr auto lowest = rounder + static_cast<Float>(std::numeric_limits<Code>::min());
    constexpr auto highest = rounder + static_cast<Float>(std::numeric_limits<Code>::max());
    Float steps = real * reciprocal;
    Float code = (std::isnan(steps) ? 0 : steps) + rounder + offset;
    // Positive floats are in the order of their bits, and negative ones have negative bits.
    return static_cast<Code>(std::clamp(std::bit_cast<Bits>(code), std::bit_cast<Bits>(lowest),
                                        std::bit_cast<Bits>(highest)));
  }
};

template <typename Code>
struct Dequantizing {
  using Float = WorkingFloat<Code>;
  using From = Code;
  using To = float;

  static Float factorOf(float scale) { return scale; }
  static float convert(Code code, Float scale, Float offset) {
    return static_cast<float>((static_cast<Float>(code) - offset) * scale);
  }
};

/// Stands in for an array whose elements are all the same.
template <typename Float>
struct Same {
  Float value;
  Float operator[](int64_t) const { return value; }
};

template <typename Way, typename Parameters>
[[gnu::always_inline]] inline void convertRun(const typename Way::From *__restrict from,
                                              typename Way::To *__restrict to, int64_t count,
                                              Parameters factors, Parameters offsets) {
  for (int64_t i = 0; i < count; ++i)
    to[i] = Way::convert(from[i], factors[i], offsets[i]);
}

template <typename Way, typename... Arguments>
[[gnu::target("avx2")]] void convertRunWithAvx2(Arguments... arguments) {
  convertRun<Way>(arguments...);
}

/// A tensor seen as rows of `length` positions along the axis, each of `inner` elements.
template <typename Way>
class Converter {
public:
  Converter(const Tensor &from, Tensor &to, const Quantization &quantization)
      : from_(from.values<typename Way::From>().data()),
        to_(to.mutableValues<typename Way::To>().data()), size_(from.size()), inner_(size_),
        quantization_(quantization) {
    if (!quantization.axis || size_ == 0)
      return;
    length_ = from.type().dim(*quantization.axis).value();
    blockSize_ = std::min(quantization.blockSize, length_);
    inner_ = 1;
    for (int axis = *quantization.axis + 1; axis < from.type().rank(); ++axis)
      inner_ *= from.type().dim(axis).value();
  }

  void run() {
    if (quantization_.isBlocked && inner_ > 1)
      byColumnsOfBlocks();
    else if (!quantization_.isBlocked && inner_ * blockSize_ < shortRun && size_ > length_ * inner_)
      byPattern();
    else
      byRuns();
  }

private:
  using Float = typename Way::Float;
  static constexpr int64_t shortRun = 32;

  template <typename Parameters>
  void convert(int64_t first, int64_t count, Parameters factors, Parameters offsets) {
    if (__builtin_cpu_supports("avx2"))
      convertRunWithAvx2<Way>(from_ + first, to_ + first, count, factors, offsets);
    else
      convertRun<Way>(from_ + first, to_ + first, count, factors, offsets);
  }
  Float factor(int64_t pair) const { return Way::factorOf(quantization_.scales[pair]); }
  Float offset(int64_t pair) const { return static_cast<Float>(quantization_.offsets[pair]); }

  /// Calls `visit(first, count)` for the elements of each block along the axis, up to `end`.
  template <typename Visit>
  void forEachBlock(int64_t end, Visit visit) {
    for (int64_t row = 0; row < end; row += length_ * inner_)
      for (int64_t start = 0; start < length_; start += blockSize_)
        visit(row + start * inner_, std::min(blockSize_, length_ - start) * inner_);
  }

  void byRuns() {
    int64_t pair = 0;
    forEachBlock(size_, [&](int64_t first, int64_t count) {
      convert(first, count, Same{factor(pair)}, Same{offset(pair)});
      pair = pair + 1 < std::ssize(quantization_.scales) ? pair + 1 : 0;
    });
  }

  /// Runs too short for vector code: each element of a few rows gets parameters of its own.
  void byPattern() {
    constexpr int64_t worthwhile = 512;
    int64_t row = length_ * inner_;
    int64_t rows = row >= worthwhile || row % shortRun == 0 ? 1 : shortRun;
    int64_t period = std::min(row * rows, size_);
    std::vector<Float> pattern(2 * period);
    Float *factors = pattern.data(), *offsets = factors + period;
    int64_t pair = 0;
    forEachBlock(row, [&](int64_t first, int64_t count) {
      std::fill_n(factors + first, count, factor(pair));
      std::fill_n(offsets + first, count, offset(pair++));
    });
    for (int64_t first = row; first < period; first += row) {
      std::copy_n(factors, row, factors + first);
      std::copy_n(offsets, row, offsets + first);
    }
    for (int64_t first = 0; first < size_; first += period)
      convert(first, std::min(period, size_ - first), factors, offsets);
  }

  void byColumnsOfBlocks() {
    std::vector<Float> factors(inner_), offsets(inner_);
    int64_t pair = 0;
    forEachBlock(size_, [&](int64_t first, int64_t count) {
      for (int64_t i = 0; i < inner_; ++i, ++pair) {
        factors[i] = factor(pair);
        offsets[i] = offset(pair);
      }
      for (int64_t done = 0; done < count; done += inner_)
        convert(first + done, inner_, factors.data(), offsets.data());
    });
  }

  const typename Way::From *from_;
  typename Way::To *to_;
  int64_t size_;
  int64_t length_ = 1;
  int64_t blockSize_ = 1;
  int64_t inner_;
  const Quantization &quantization_;
};

/// Faulting in small pages one by one takes longer than filling them.
void preferHugePages(std::span<std::byte> bytes) {
  constexpr uintptr_t hugePage = 2 << 20;
  uintptr_t skipped = -reinterpret_cast<uintptr_t>(bytes.data()) % hugePage;
  if (bytes.size() >= skipped + hugePage)
    ::madvise(bytes.data() + skipped, (bytes.size() - skipped) / hugePage * hugePage,
              MADV_HUGEPAGE);
}

/// Calls `visit` with a zero of the type of `storage`, if codes can be of that kind.
template <typename Visit>
void visitCodeKind(ElemKind storage, Visit visit) {
  visitKind(storage, [&]<typename Code>(Code zero) {
    if constexpr (isInteger(kindOf<Code>) && sizeof(Code) <= 4)
      visit(zero);
  });
}

template <template <typename> class Way>
Tensor convertTensor(const Tensor &from, Type type, const Quantization &quantization) {
  StandardFloats floats;
  Tensor to(std::move(type));
  preferHugePages(to.mutableBytes());
  visitCodeKind(quantization.storage,
                [&]<typename Code>(Code) { Converter<Way<Code>>(from, to, quantization).run(); });
  return to;
}

} // namespace

int64_t quantizeValue(float real, float scale, int32_t offset, ElemKind storage) {
  int64_t code = 0;
  visitCodeKind(storage, [&]<typename Code>(Code) {
    code += Quantizing<Code>::convert(real, Quantizing<Code>::factorOf(scale), offset);
  });
  return code;
}

float dequantizeValue(int64_t code, float scale, int32_t offset, ElemKind storage) {
  float real = 0;
  visitCodeKind(storage, [&]<typename Code>(Code) {
    real = Dequantizing<Code>::convert(static_cast<Code>(code), scale, offset);
  });
  return real;
}

Tensor quantizeTensor(const Tensor &real, const Quantization &quantization) {
  if (real.kind() != ElemKind::Float32)
    return quantizeTensor(Tensor::of(real.extents(), real.toVector<float>()), quantization);
  Tensor codes = convertTensor<Quantizing>(real, {quantization, real.type().shape()}, quantization);
  if (quantization.isFourBit)
    visitCodeKind(quantization.storage, [&]<typename Code>(Code) {
      auto lowest = static_cast<Code>(quantization.lowestCode());
      auto highest = static_cast<Code>(quantization.highestCode());
      for (Code &code : codes.mutableValues<Code>())
        code = std::clamp(code, lowest, highest);
    });
  return codes;
}

Tensor dequantizeTensor(const Tensor &codes) {
  return convertTensor<Dequantizing>(codes, codes.type().real(), codes.type().quantization());
}

} // namespace qc
