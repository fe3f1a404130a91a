// A fast path that stops being taken changes no result, so the instructions are checked here.
#include "Testing.h"
#include "qc/Backends/CPU.h"

namespace qc::test {
namespace {

using enum ElemKind;

enum class Model {
  SafeWeights,
  SmallWeights,
  UnsafeWeights,
  Winograd,
  SixteenBits,
  Float,
  FloatThenQuantized,
  ComputedWeights
};

Graph convolution(Model model) {
  Random random(1);
  Builder b;
  Extents weights = {32, 32, 3, 3};
  Shape input = {1, 32, 26, 26};
  Quantization grid =
      Quantization::perTensor(model == Model::SixteenBits ? Int16 : Int8, 0.03F, -3);
  if (model == Model::Float || model == Model::FloatThenQuantized) {
    ValueId y = b.sigmoid(b.conv(b.input("x", input), b.constant(random.floats(weights))));
    b.output("y", model == Model::Float ? y : b.quantize(y, grid));
  } else if (model == Model::ComputedWeights) {
    b.output("y", b.matMul(b.input("x", Type(grid, input)), b.input("w", Type(grid, input))));
  } else {
    int reach = model == Model::SafeWeights ? 64 : model == Model::SmallWeights ? 16 : 127;
    Type codes(Quantization::perTensor(Int8, 0.01F, 0), shapeOf(weights));
    ValueId w = b.constant(random.integers(codes, -reach, reach));
    b.output("y", b.sigmoid(b.conv(b.input("x", Type(grid, input)), w, {},
                                   {.strides = Ints(2, model == Model::Winograd ? 1 : 2)})));
  }
  return must(b.finish());
}

TEST(Instructions, SuitTheProcessorAndTheWeights) {
  struct Case {
    Model model;
    std::string processor;
    std::vector<std::string> present, absent;
  };
  using enum Model;
  for (const auto &[model, processor, present, absent] : std::vector<Case>{
           {SafeWeights, "x86-64", {"pmaddwd"}, {"pmaddubsw", "ymm"}},
           {SafeWeights, "nehalem", {"pmaddubsw"}, {"ymm"}},
           {SafeWeights, "haswell", {"vpmaddubsw", "ymm"}, {"vpdpbusd", "zmm", "vfmadd"}},
           {UnsafeWeights, "haswell", {"vpmaddwd"}, {"vpmaddubsw", "vfmadd"}},
           {UnsafeWeights, "alderlake", {"vpdpbusd"}, {"vpmaddubsw", "zmm"}},
           {UnsafeWeights, "cascadelake", {"vpdpbusd", "zmm"}, {"vpmaddubsw"}},
           {SafeWeights, "skylake-avx512", {"vpmaddubsw", "zmm"}, {"vpdpbusd"}},
           {SmallWeights, "haswell", {"vpmaddubsw", "vpaddw"}, {}},
           {SmallWeights, "alderlake", {"vpdpbusd"}, {"vpaddw"}},
           {Winograd, "haswell", {"vpmaddwd", "vpsubw"}, {"vpmaddubsw"}},
           {Winograd, "cascadelake", {"vpdpwssd", "zmm"}, {"vpmaddwd"}},
           {SixteenBits, "haswell", {"vpmaddwd", "vpmovsxbw"}, {"cvtsi2s"}},
           {SixteenBits, "alderlake", {"vpdpwssd"}, {"vpmaddwd"}},
           {ComputedWeights, "haswell", {"vpmaddwd"}, {"vpmaddubsw"}},
           {ComputedWeights, "alderlake", {"vpdpbusd"}, {"vpdpwssd"}},
           {Float, "haswell", {"vfmadd"}, {"zmm"}},
           {Float, "skylake-avx512", {"vfmadd", "zmm"}, {}},
           {Float, "nehalem", {"mulps"}, {"vfmadd", "fmaf"}},
           {FloatThenQuantized, "haswell", {"vmulps"}, {"vfmadd", "vfmsub", "vfnmadd"}}}) {
    SCOPED_TRACE(concat("model ", static_cast<int>(model), " for ", processor));
    std::string assembly = must(compileToAssembly(convolution(model), processor));
    for (const std::string &word : present)
      EXPECT_TRUE(assembly.find(word) != std::string::npos) << word << " is missing";
    for (const std::string &word : absent)
      EXPECT_TRUE(assembly.find(word) == std::string::npos) << word << " is there";
  }
}

TEST(Instructions, NeedAKnownProcessor) {
  EXPECT_TRUE(failsWith(compileToAssembly(convolution(Model::Float), "z80"), "named 'z80'"));
}

} // namespace
} // namespace qc::test
