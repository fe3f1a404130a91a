// Spelled-out layers become one node each, and what only looks like them stays as it is.
#include "RewriteCase.h"

#include <cmath>

namespace qc::test {
namespace {

ValueId cubeGelu(Sketch &b, float cubic) {
  ValueId square = b.mul(b.x, b.x);
  ValueId inner = b.mul(b.mul(b.x, b.scalar(0.7978845608F)),
                        b.add(b.scalar(1), b.mul(square, b.scalar(cubic))));
  return b.mul(b.mul(b.scalar(0.5F), b.x), b.add(b.op("Tanh", {inner}), b.scalar(1)));
}

ValueId normalized(Sketch &b, ValueId x, int64_t axis = 3) {
  ValueId variance = b.mean(b.op("Pow", {x, b.scalar(2)}), {axis});
  return b.mul(x, b.op("Pow", {b.add(variance, b.scalar(0.1F)), b.scalar(-0.5F)}));
}

ValueId centered(Sketch &b) { return b.sub(b.x, b.mean(b.x, {3})); }

ValueId scores(Sketch &b) {
  return b.div(b.matMul(b.x, b.transpose(b.x, {0, 1, 3, 2})), b.scalar(9));
}

ValueId weigh(Sketch &b, ValueId from, int64_t axis = 3) {
  return b.matMul(b.softmax(from, axis), b.x);
}

/// Hides the last row whole.
ValueId filled(Sketch &b, ValueId from, float fill) {
  std::vector<bool> isSeen(25);
  for (size_t i = 0; i < 20; ++i)
    isSeen[i] = i % 5 <= i / 5;
  return b.op("Where", {b.constant(Tensor::of({5, 5}, isSeen)), from, b.scalar(fill)});
}

void checkAll(const std::vector<RewriteCase> &cases) {
  for (const RewriteCase &test : cases)
    checkRewrite(test, prepare, 1e-5);
}

TEST(Prepare, JoinsGeluAndNormalizations) {
  checkAll({
      {"a factored cubic", "Gelu", [](Sketch &b) { return cubeGelu(b, 0.044715F); }},
      {"another cubic", "Mul Mul Mul Add Mul Mul Tanh Add Mul",
       [](Sketch &b) { return cubeGelu(b, 0.05F); }},
      {"a half that adds an axis", "Mul Erf Add Mul Mul",
       [](Sketch &b) {
         ValueId gate = b.add(b.op("Erf", {b.mul(b.x, b.scalar(0.70710678F))}), b.scalar(1));
         return b.mul(b.mul(b.x, gate), b.constant(Tensor::of<float>({1, 1, 1, 1, 1}, {0.5F})));
       }},
      {"no scale", "RMSNormalization", [](Sketch &b) { return normalized(b, b.x); }},
      {"scale and bias", "LayerNormalization",
       [](Sketch &b) {
         return b.add(b.mul(normalized(b, centered(b)), b.floats({1, 6})), b.floats({6}));
       }},
      {"a scale after the bias", "LayerNormalization Mul",
       [](Sketch &b) {
         return b.mul(b.add(normalized(b, centered(b)), b.floats({6})), b.floats({6}));
       }},
      {"a scale for each row", "RMSNormalization Mul",
       [](Sketch &b) { return b.mul(normalized(b, b.x), b.floats({5, 1})); }},
      {"another axis", "Pow ReduceMean Add Pow Mul",
       [](Sketch &b) { return normalized(b, b.x, 1); }},
  });
}

TEST(Prepare, JoinsAttention) {
  checkAll({
      {"no mask", "Attention", [](Sketch &b) { return weigh(b, scores(b)); }},
      {"a filled row weighs its keys evenly", "Attention",
       [](Sketch &b) { return weigh(b, filled(b, scores(b), -1e4F)); }},
      {"two masks", "Attention",
       [](Sketch &b) { return weigh(b, b.add(filled(b, scores(b), -3e38F), b.floats({5}))); }},
      {"a guard against NaN", "Attention",
       [](Sketch &b) {
         ValueId weights = b.softmax(filled(b, scores(b), -INFINITY), 3);
         ValueId isNumber = b.op("Equal", {weights, weights});
         return b.matMul(b.op("Where", {isNumber, weights, b.scalar(0)}), b.x);
       }},
      {"heads folded into the batch", "Attention Reshape",
       [](Sketch &b) {
         ValueId folded = b.reshape(b.x, {8, 5, 6});
         ValueId product = b.matMul(folded, b.transpose(folded, {0, 2, 1}));
         ValueId masked = b.add(b.reshape(product, {2, 4, 5, 5}), b.floats({2, 1, 1, 5}));
         return b.matMul(b.softmax(b.reshape(masked, {8, 5, 5}), 2), folded);
       }},
      {"a fill that hides nothing", "Transpose MatMul Div Where Softmax MatMul",
       [](Sketch &b) { return weigh(b, filled(b, scores(b), -2)); }},
      {"a scaled mask", "Transpose MatMul Div Add Mul Softmax MatMul",
       [](Sketch &b) { return weigh(b, b.mul(b.add(scores(b), b.floats({5})), b.scalar(2))); }},
      {"another axis", "Transpose MatMul Div Softmax MatMul",
       [](Sketch &b) { return weigh(b, scores(b), 2); }},
      {"a quantized model keeps its spelling", "Transpose MatMul Div* Softmax MatMul",
       [](Sketch &b) {
         Quantization grid = Quantization::perTensor(ElemKind::Int8, 0.05F, 0);
         return weigh(b, b.dequantize(b.quantize(scores(b), grid)));
       }},
  });
}

} // namespace
} // namespace qc::test
