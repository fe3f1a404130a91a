#include "RewriteCase.h"

namespace qc::test {
namespace {

// Scales are powers of two, so that folding cannot change a bit.
const Quantization centred = Quantization::perTensor(ElemKind::Int8, 0x1p-5F, 0);
const Quantization positive = Quantization::perTensor(ElemKind::Int8, 0x1p-6F, -128);

ValueId pair(Sketch &b, ValueId x, const Quantization &quantization = centred) {
  return b.dequantize(b.quantize(x, quantization));
}

ValueId negated(Sketch &b) { return b.op("Neg", {b.x}); }

TEST(FoldQuantization, GivesTheIntegerGraph) {
  std::vector<RewriteCase> cases = {
      {"a lone pair keeps its rounding", "Quantize* Dequantize",
       [](Sketch &b) { return pair(b, b.x); }},
      {"around a product", "Quantize* Conv* Dequantize",
       [](Sketch &b) {
         ValueId w =
             b.dequantize(b.constant(b.random.integers(Type(centred, {3, 4, 1, 1}), -9, 9)));
         return pair(b, b.conv(pair(b, b.x), w));
       }},
      {"the same pair twice", "Quantize* Dequantize",
       [](Sketch &b) { return pair(b, pair(b, b.x)); }},
      {"another pair", "Quantize* Rescale* Dequantize",
       [](Sketch &b) { return pair(b, pair(b, b.x, positive)); }},
      {"rescale to the same type", "Quantize* Dequantize",
       [](Sketch &b) { return b.dequantize(b.rescale(b.quantize(b.x, centred), centred)); }},
      {"redundant clamps", "Neg* Dequantize",
       [](Sketch &b) { return pair(b, b.clip(b.relu(negated(b)), 0, 6), positive); }},
      {"a redundant clamp of an input", "Quantize* Dequantize",
       [](Sketch &b) { return pair(b, b.relu(b.x), positive); }},
      {"a redundant clamp of codes", "Quantize* Rescale* Dequantize",
       [](Sketch &b) { return pair(b, b.relu(pair(b, b.x)), positive); }},
      {"a Relu that clamps", "Neg Relu* Dequantize",
       [](Sketch &b) { return pair(b, b.relu(negated(b))); }},
      {"a Clip that clamps", "Neg Clip* Dequantize",
       [](Sketch &b) { return pair(b, b.clip(negated(b), 0, 3), positive); }},
      {"a second reader", "Neg Quantize* Add",
       [](Sketch &b) {
         ValueId y = negated(b);
         return b.add(y, pair(b, b.relu(y), positive));
       }},
      {"an output", "Neg Quantize* Dequantize",
       [](Sketch &b) {
         ValueId y = negated(b);
         b.output("unrounded", y);
         return pair(b, y);
       }},
      {"ops that are never quantized", "Quantize* Dequantize Cast Cast Quantize* Dequantize",
       [](Sketch &b) {
         ValueId whole = b.op("Cast", {pair(b, b.x)}, {{"to", "int32"}});
         return pair(b, b.op("Cast", {whole}, {{"to", "float32"}}));
       }},
  };
  for (const RewriteCase &test : cases)
    checkRewrite(test, foldQuantization, 0);
}

} // namespace
} // namespace qc::test
