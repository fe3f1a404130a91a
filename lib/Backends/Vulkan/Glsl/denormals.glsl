// Float32 operations that keep denormals on a device that may flush them to zero. They follow
// rounding.glsl, and each takes its slow way only when a tiny value is involved.

uint magnitudeOf(float x) { return floatBitsToUint(x) & ~sign32; }

// Times 2^64, and back. Both are exact.
float magnified(float x) {
  uint bits = floatBitsToUint(x);
  precise float small = float(bits & ~sign32) * uintBitsToFloat((127 - 85) << 23);
  return uintBitsToFloat(magnitudeOf(x) < unit32 ? floatBitsToUint(small) | bits & sign32
                                                 : bits + (64 << 23));
}

float shrunk(float x) {
  uint bits = floatBitsToUint(x);
  precise float steps = abs(x) * uintBitsToFloat((127 + 85) << 23);
  return uintBitsToFloat(magnitudeOf(x) < (65 << 23) ? uint(steps) | bits & sign32
                                                     : bits - (64 << 23));
}

// Above zero and up to 2^-100. Beside anything larger a denormal is less than half of the last place,
// and no sum of larger numbers is a denormal.
bool isTiny(uint magnitude) { return magnitude - 1 < (27 << 23); }

float addKeeping(float a, float b) {
  precise float sum = a + b;
  [[dont_flatten]] if (isTiny(max(magnitudeOf(a), magnitudeOf(b)))) {
    precise float large = magnified(a) + magnified(b);
    sum = shrunk(large);
  }
  return sum;
}

float subtractKeeping(float a, float b) {
  return addKeeping(a, uintBitsToFloat(floatBitsToUint(b) ^ sign32));
}

float multiplyKeeping(float a, float b) {
  precise float product = a * b;
  uint least = min(magnitudeOf(a), magnitudeOf(b));
  // A flushed operand gives zero, or NaN beside an infinity.
  [[dont_flatten]] if (least != 0 && magnitudeOf(product) - 2 * unit32 > infinity32 - 2 * unit32) {
    int aExponent, bExponent;
    uint high, low;
    umulExtended(split32(magnitudeOf(a), aExponent) << 8, split32(magnitudeOf(b), bExponent) << 4,
                 high, low);
    uint most = max(magnitudeOf(a), magnitudeOf(b));
    uint result = most >= infinity32 ? most : join32(high | uint(low != 0), aExponent + bExponent - 127);
    product = uintBitsToFloat(result | (floatBitsToUint(a) ^ floatBitsToUint(b)) & sign32);
  }
  return product;
}

int rankOf(float x) { return floatBitsToInt(x) < 0 ? -int(magnitudeOf(x)) : floatBitsToInt(x); }
bool areNumbers(float a, float b) { return max(magnitudeOf(a), magnitudeOf(b)) <= infinity32; }
bool lessKeeping(float a, float b) { return rankOf(a) < rankOf(b) && areNumbers(a, b); }
bool lessEqualKeeping(float a, float b) { return rankOf(a) <= rankOf(b) && areNumbers(a, b); }
bool equalKeeping(float a, float b) { return rankOf(a) == rankOf(b) && areNumbers(a, b); }

#if USES_FLOAT64
double powerOfTwo(int exponent) { return packDouble2x32(uvec2(0, (1023 + exponent) << 20)); }

double widenKeeping(float x) {
  precise double small = double(magnified(x)) * powerOfTwo(-64);
  return magnitudeOf(x) < unit32 ? small : double(x);
}

// Beside 2^-97, a float64's last bit is worth the least float32.
float narrowKeeping(double x) {
  precise double rounded = abs(x) + powerOfTwo(-97);
  uint small = unpackDouble2x32(rounded).x | unpackDouble2x32(x).y & sign32;
  return uintBitsToFloat(abs(x) < powerOfTwo(-126) ? small : floatBitsToUint(float(x)));
}
#endif
