// Correctly rounded division and square root, which Vulkan does not promise. The device's own result
// is only an estimate. Its remainder is small, so integers that wrap give that exactly.
//
// This is included once for each float type, with its width in the place of @. F@, U@ and I@ are the
// float and the integers of that width, P@ its fraction bits and BIAS@ its exponent's.

const U@ sign@ = U@(1) << (@ - 1);
const U@ unit@ = U@(1) << P@;
const U@ infinity@ = U@(2 * BIAS@ + 1) << P@;
const U@ nan@ = infinity@ | unit@ >> 1;

// A finite magnitude above zero, as a whole number with its top bit at P@, and a biased exponent.
U@ split@(U@ magnitude, out int exponent) {
  bool isDenormal = magnitude < unit@;
  U@ normal = isDenormal ? bitsOf@(F@(magnitude)) : magnitude;
  exponent = int(normal >> P@) - (isDenormal ? BIAS@ + P@ - 1 : 0);
  return normal & (unit@ - U@(1)) | unit@;
}

// Rounds digits * 2^(exponent - BIAS@ - P@ - 3). The top bit of `digits` is at P@ + 3 or one higher,
// and its lowest is set if anything was lost below it.
U@ join@(U@ digits, int exponent) {
  int carry = int(digits >> (P@ + 4));
  exponent += carry;
  int dropped = min(3 + carry + max(1 - exponent, 0), @ - 1);
  U@ kept = (digits + (U@(1) << (dropped - 1)) - U@(1) + (digits >> dropped & U@(1))) >> dropped;
  return min((U@(clamp(exponent - 1, 0, 2 * BIAS@)) << P@) + kept, infinity@);
}

// Within a few units in the last place. A float64 division need only be as good as a float32 one.
F@ estimateQuotient@(F@ a, F@ b) {
  precise F@ result = a / b;
  for (int i = 0; i < @ / 32 * 2 - 2; ++i)
    result += (a - result * b) / b;
  return result;
}

F@ estimateRoot@(F@ a) {
  precise F@ result = sqrt(a);
  for (int i = 0; i < @ / 32 * 2 - 2; ++i)
    result += (a - result * result) / (result + result);
  return result;
}

F@ divide@(F@ a, F@ b) {
  U@ top = bitsOf@(a) & ~sign@;
  U@ bottom = bitsOf@(b) & ~sign@;
  int topExponent, bottomExponent;
  U@ x = split@(top, topExponent);
  U@ y = split@(bottom, bottomExponent);
  U@ digits = U@(estimateQuotient@(F@(x), F@(y)) * F@(unit@ << 3));
  I@ rest = I@((x << (P@ + 3)) - digits * y);
  U@ correction = U@(I@(roundEven(F@(rest) / F@(y))));
  rest -= I@(correction * y);
  U@ result = join@(((digits + correction) << 1) + U@(sign(rest)),
                    topExponent - bottomExponent + BIAS@ - 1);
  bool isZero = top == U@(0) || bottom == infinity@;
  bool isInfinite = bottom == U@(0) || top == infinity@;
  result = isZero ? U@(0) : isInfinite ? infinity@ : result;
  bool isNaN = max(top, bottom) > infinity@ || (isZero && isInfinite);
  return floatOf@(isNaN ? nan@ : result | (bitsOf@(a) ^ bitsOf@(b)) & sign@);
}

F@ root@(F@ a) {
  U@ bits = bitsOf@(a);
  int exponent;
  U@ x = split@(bits & ~sign@, exponent);
  x <<= (exponent + BIAS@) & 1;
  U@ digits = U@(estimateRoot@(F@(x) * F@(unit@ << 4)));
  I@ rest = I@((x << (P@ + 4)) - digits * digits);
  digits += U@(I@(roundEven(F@(rest) / F@(digits << 1))));
  rest = I@((x << (P@ + 4)) - digits * digits);
  U@ result = join@((digits << 1) + U@(sign(rest)), (exponent + BIAS@) >> 1);
  bool staysSame = (bits & ~sign@) == U@(0) || bits == infinity@;
  return floatOf@(staysSame ? bits : bits > infinity@ ? nan@ : result);
}
