#include "qc/Kernel/Math.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace qc {
namespace {

using enum ElemKind;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double notANumber = std::numeric_limits<double>::quiet_NaN();
constexpr int fractionBits = 23;
constexpr int exponentBias = 127;
// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
constexpr double ln2High = 355.0 / 512;
constexpr double ln2Low = -2.12194440054690582767878e-4;

ElemKind bitsKind(const Expr &x) { return x.kind() == Float32 ? Int32 : Int64; }

Expr signBit(const Expr &x) {
  return bitcast(bitsKind(x), x) & bitcast(bitsKind(x), Expr::number(x.kind(), -0.0));
}

/// `magnitude` is not negative.
Expr withSignOf(const Expr &x, const Expr &magnitude) {
  return bitcast(x.kind(), bitcast(bitsKind(x), magnitude) | signBit(x));
}

/// Coefficients run from the constant term up.
Expr polynomial(const Expr &x, std::initializer_list<double> coefficients) {
  auto coefficient = std::rbegin(coefficients);
  Expr sum = Expr::number(x.kind(), *coefficient);
  while (++coefficient != std::rend(coefficients))
    sum = sum * x + *coefficient;
  return sum;
}

int fractionBitsOf(ElemKind kind) { return kind == Float32 ? fractionBits : 52; }

Expr powerOfTwo(ElemKind kind, const Expr &exponent) {
  return bitcast(kind, (exponent + (kind == Float32 ? exponentBias : 1023))
                           << fractionBitsOf(kind));
}

Expr expNearZero(const Expr &r) {
  if (r.kind() == Float32) {
    // Taking the terms in pairs halves the chain of operations that wait for each other.
    Expr square = r * r;
    Expr rest = r * (1.0 / 6) + 0.5 + square * (r * (1.0 / 120) + 1.0 / 24 + square * (1.0 / 720));
    return r + square * rest + 1;
  }
  Expr series = Expr::number(Float64, 1);
  for (int term = 13; term > 0; --term)
    series = series * (r * (1.0 / term)) + 1;
  return series;
}

/// 2 atanh(s) / s, given the square of a small s.
Expr atanhSeries(const Expr &square) {
  int degree = square.kind() == Float32 ? 9 : 21;
  Expr series = Expr::number(square.kind(), 2.0 / degree);
  while ((degree -= 2) > 0)
    series = series * square + 2.0 / degree;
  return series;
}

/// exp(x) as exp(r) and n in 2^n * exp(r), with n = round(x / ln 2) and so |r| <= ln 2 / 2.
std::pair<Expr, Expr> splitExp(const Expr &x) {
  Expr rounder = Expr::number(x.kind(), std::ldexp(1.5, fractionBitsOf(x.kind())));
  Expr shifted = x * std::numbers::log2e + rounder;
  Expr n = shifted - rounder;
  return {expNearZero(x - n * ln2High - n * ln2Low),
          bitcast(bitsKind(x), shifted) - bitcast(bitsKind(x), rounder)};
}

/// 1 + exp(x), where no denormal matters. In float32 it is infinite from 88.4 on, a little early.
Expr onePlusExp(const Expr &x) {
  if (x.kind() != Float32)
    return exp(x) + 1;
  auto [fraction, exponent] = splitExp(clamp(x, -80, 89));
  return fraction * powerOfTwo(Float32, exponent) + 1;
}

Expr wholePower(const Expr &base, int exponent) {
  if (exponent < 0)
    return wholePower(1 / base, -exponent);
  if (exponent <= 1)
    return exponent == 1 ? base : Expr::number(base.kind(), 1);
  Expr half = wholePower(base, exponent / 2);
  return exponent % 2 == 0 ? half * half : half * half * base;
}

/// sin(x + halfTurns * pi). Whole half turns are taken off in float64, and each flips the sign.
Expr shiftedSine(const Expr &x, double halfTurns) {
  Expr turns = cast(Float64, x) * std::numbers::inv_pi;
  if (halfTurns != 0)
    turns = turns + halfTurns;
  Expr whole = roundHalfEven(turns);
  Expr r = cast(Float32, (turns - whole) * std::numbers::pi);
  Expr sine = r * polynomial(r * r, {1, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880,
                                     -1.0 / 39916800, 1.0 / 6227020800});
  return select(equal(roundHalfEven(whole * 0.5), whole * 0.5), sine, -sine);
}

} // namespace

Expr abs(const Expr &x) {
  if (!isFloat(x.kind()))
    return select(less(x, 0), -x, x);
  Expr allButSign = Expr::constant(bitsKind(x), {.integer = highestOf(bitsKind(x))});
  return bitcast(x.kind(), bitcast(bitsKind(x), x) & allButSign);
}

Expr isNumber(const Expr &x) { return equal(x, x); }

Expr roundHalfEven(const Expr &x) {
  // From here up a float has no fraction bits, so adding it rounds.
  double whole = x.kind() == Float32 ? 0x1p23 : 0x1p52;
  return select(less(abs(x), whole), withSignOf(x, abs(x) + whole - whole), x);
}

Expr floor(const Expr &x) {
  Expr nearest = roundHalfEven(x);
  return select(less(x, nearest), nearest - 1, nearest);
}

Expr ceil(const Expr &x) { return -floor(-x); }

Expr canonicalNaN(const Expr &x) { return select(isNumber(x), x, notANumber); }

Expr toHalfBits(const Expr &x) {
  constexpr int droppedBits = 13;
  Expr bits = bitcast(Int32, abs(x));
  // Beside 0.5 a float's last bit is worth the smallest float16, so the sum rounds a denormal.
  Expr half = Expr::number(Float32, 0.5);
  Expr denormal = bitcast(Int32, abs(x) + half) - bitcast(Int32, half);
  Expr rebiased = bits - ((exponentBias - 15) << fractionBits);
  Expr normal = (rebiased + 0xfff + ((bits >> droppedBits) & 1)) >> droppedBits;
  Expr magnitude = select(less(abs(x), 0x1p-14), denormal, minimum(normal, 0x7c00));
  return cast(UInt16, select(isNumber(x), magnitude | ((signBit(x) >> 16) & 0x8000), 0x7e00));
}

Expr fromHalfBits(const Expr &bits) {
  Expr wide = cast(Int32, bits);
  Expr magnitude = wide & 0x7fff;
  Expr bias = select(less(magnitude, 0x7c00), Expr::number(Int32, exponentBias - 15), 255 - 31);
  Expr normal = bitcast(Float32, (magnitude << 13) + (bias << fractionBits));
  Expr value = select(less(magnitude, 0x400), cast(Float32, magnitude) * 0x1p-24, normal);
  return withSignOf(bitcast(Float32, wide << 16), value);
}

Expr exp(const Expr &x) {
  // Two factors reach the denormals and the largest floats, which one exponent field cannot.
  auto [fraction, exponent] =
      splitExp(x.kind() == Float32 ? clamp(x, -104, 89) : clamp(x, -746, 710));
  Expr half = exponent >> 1;
  return fraction * powerOfTwo(x.kind(), half) * powerOfTwo(x.kind(), exponent - half);
}

Expr log(const Expr &x) {
  // x = 2^e * m with m in [sqrt(1/2), sqrt(2)), and log(m) = 2 atanh((m - 1) / (m + 1)).
  ElemKind kind = x.kind();
  int shift = fractionBitsOf(kind);
  Expr isDenormal = less(x, kind == Float32 ? 0x1p-126 : 0x1p-1022);
  Expr bits = bitcast(bitsKind(x), select(isDenormal, x * std::ldexp(1, shift + 1), x));
  Expr rootHalf = bitcast(bitsKind(x), Expr::number(kind, std::numbers::sqrt2 / 2));
  Expr exponent = (bits - rootHalf) >> shift;
  Expr m = bitcast(kind, bits - (exponent << shift));
  Expr e = cast(kind, exponent) - select(isDenormal, Expr::number(kind, shift + 1), 0);
  Expr s = (m - 1) / (m + 1);
  Expr logM = s * atanhSeries(s * s);
  Expr ordinary = e * ln2High + (logM + e * ln2Low);
  Expr positive = select(less(x, infinity), ordinary, infinity);
  return select(less(0, x), positive,
                select(equal(x, 0), Expr::number(kind, -infinity), notANumber));
}

Expr log1p(const Expr &x) {
  // The quotient cancels the rounding of 1 + x.
  Expr sum = x + 1;
  return select(equal(sum, 1) | equal(x, infinity), x, log(sum) * (x / (sum - 1)));
}

Expr tanh(const Expr &x) {
  Expr nearZero = x * polynomial(x * x, {1, -1.0 / 3, 2.0 / 15, -17.0 / 315, 62.0 / 2835});
  Expr elsewhere = withSignOf(x, 1 - 2 / onePlusExp(abs(x) * 2));
  return select(less(abs(x), 0.3), nearZero, elsewhere);
}

Expr erf(const Expr &x) {
  // A minimax fit up to where the function rounds to 1, with a relative error of 1.8e-8.
  constexpr double reach = 3.9;
  Expr square = x * x;
  Expr above = polynomial(square, {1.12837911, 0.189667344, 0.0526681542, 0.00373836886,
                                   0.000285062764, 2.06647019e-06});
  Expr below =
      polynomial(square, {1, 0.501421094, 0.113819174, 0.0149143226, 0.0011573818, 3.827002e-05});
  // Beyond it x itself is past 1, so the clamp finishes both cases.
  return clamp(select(less(square, reach * reach), x * above / below, x), -1, 1);
}

Expr sigmoid(const Expr &x) { return 1 / onePlusExp(-x); }

Expr sin(const Expr &x) { return shiftedSine(x, 0); }
Expr cos(const Expr &x) { return shiftedSine(x, 0.5); }

Expr pow(const Expr &base, const Expr &exponent) {
  if (exponent.isConstant()) {
    double value = exponent.value().real;
    if (value == 0.5)
      return sqrt(base);
    if (value == std::trunc(value) && std::abs(value) <= 8)
      return wholePower(base, static_cast<int>(value));
  }
  Expr isOne = equal(exponent, 0) | equal(abs(base), 1);
  Expr magnitude = select(isOne, 1, exp(exponent * log(abs(base))));
  Expr isWhole = equal(roundHalfEven(exponent), exponent);
  Expr isEven = equal(roundHalfEven(exponent * 0.5), exponent * 0.5);
  Expr hasNoRoot = less(base, 0) & less(-infinity, base);
  return select(isWhole, select(isEven, magnitude, withSignOf(base, magnitude)),
                select(hasNoRoot, notANumber, magnitude));
}

} // namespace qc
