// Ops that move or resample elements, on matrices small enough to write out.
#include "OpCases.h"

namespace qc::test {
namespace {

using enum ElemKind;

/// The op on [[1, 2, 3], [4, 5, 6]], as floats, as integers and as codes.
OpCase moves(const std::string &op, const Attributes &attributes, const Extents &extents,
             const Numbers &expected, const std::optional<Tensor> &second = {}) {
  return {op, [=](Trial &t, Random &) {
            Quantization grid = Quantization::perTensor(Int8, 0.5F, -3);
            for (const Tensor &x :
                 {Tensor::of<float>({2, 3}, {1, 2, 3, 4, 5, 6}),
                  Tensor::of<int64_t>({2, 3}, {1, 2, 3, 4, 5, 6}),
                  Tensor::of<int8_t>({2, 3}, {-1, 1, 3, 5, 7, 9}).withType(Type(grid, {2, 3}))}) {
              NodeSpec spec{op, {t.given(x)}, attributes};
              if (second)
                spec.operands.push_back(t.constant(*second));
              if (x.type().isQuantized())
                spec.quantization = grid;
              t.expect(t.node(spec), {extents, expected});
            }
          }};
}

OpCase padsRows(const std::string &mode, int64_t before, int64_t after, const Numbers &row) {
  return moves("Pad", {{"pads", Ints{0, before, -1, after}}, {"mode", mode}, {"value", 9.0F}},
               {1, std::ssize(row)}, row);
}

/// The op on [10, 20, 30, 40].
OpCase resizes(const std::string &op, const std::string &coordinates, Attributes attributes,
               const Numbers &expected) {
  attributes["coordinate_transformation_mode"] = coordinates;
  if (!attributes.contains("scales"))
    attributes["sizes"] = Shape{std::ssize(expected)};
  return {op, [=](Trial &t, Random &) {
            t.expect(t.op(op, {t.given(Tensor::of<float>({4}, {10, 20, 30, 40}))}, attributes),
                     {{std::ssize(expected)}, expected}, {1e-6});
          }};
}

OpCase nearest(const std::string &coordinates, const std::string &mode, const Numbers &expected) {
  return resizes("ResizeNearest", coordinates, {{"nearest_mode", mode}}, expected);
}

void concatenations(Trial &t, Random &random) {
  Tensor a = random.floats({2, 3, 19}), b = random.floats({2, 9, 19});
  Array first = a, second = b;
  t.expect(t.concat({t.given(a), t.given(random.floats({2, 0, 19})), t.constant(b)}, 1),
           {{2, 12, 19}, [&](const Extents &i) {
              return i[1] < 3 ? first(i) : second({i[0], i[1] - 3, i[2]});
            }});
}

void largeTranspose(Trial &t, Random &random) {
  Tensor x = random.floats({3, 17, 9, 21});
  Array real = x;
  t.expect(t.transpose(t.given(x), {2, 0, 3, 1}),
           {{9, 3, 21, 17}, [&](const Extents &i) { return real({i[1], i[3], i[0], i[2]}); }});
}

void bilinear(Trial &t, Random &) {
  t.expect(t.op("ResizeLinear", {t.given(Tensor::of<float>({2, 2}, {0, 2, 4, 10}))},
                {{"sizes", Shape{3, 3}}, {"coordinate_transformation_mode", "align_corners"}}),
           {{3, 3}, Numbers{0, 1, 2, 2, 4, 6, 4, 7, 10}});
}

void sizes(Trial &t, Random &) {
  t.expectBytes(t.op("Sizes", {}, {{"values", Shape{7, 0, 2}}}),
                Tensor::of<int64_t>({3}, {7, 0, 2}));
  t.expectBytes(t.op("Sizes", {}, {{"values", Shape{7}}, {"scalar", 1}}),
                Tensor::scalar<int64_t>(7));
}

} // namespace

OpCases movementCases() {
  return {
      moves("Reshape", {{"shape", Shape{3, 1, 2}}}, {3, 1, 2}, {1, 2, 3, 4, 5, 6}),
      moves("Transpose", {{"perm", Ints{1, 0}}}, {3, 2}, {1, 4, 2, 5, 3, 6}),
      {"Transpose", largeTranspose},
      {"Concat", concatenations},
      moves("Slice", {{"starts", Shape{1, 0}}, {"sizes", Shape{2, 2}}, {"steps", Ints{-1, 2}}},
            {2, 2}, {4, 6, 1, 3}),
      padsRows("constant", 2, -1, {9, 9, 1, 2}),
      padsRows("edge", 2, 1, {1, 1, 1, 2, 3, 3}),
      padsRows("reflect", 2, 4, {3, 2, 1, 2, 3, 2, 1, 2, 3}),
      padsRows("wrap", 4, 1, {3, 1, 2, 3, 1, 2, 3, 1}),
      moves("Expand", {{"shape", Shape{2, 2, 3}}}, {2, 2, 3}, {1, 2, 3, 4, 5, 6, 1, 2, 3, 4, 5, 6}),
      moves("Tile", {{"repeats", Ints{1, 2}}}, {2, 6}, {1, 2, 3, 1, 2, 3, 4, 5, 6, 4, 5, 6}),
      moves("Gather", {{"axis", 1}}, {2, 2, 2}, {3, 1, 1, 2, 6, 4, 4, 5},
            Tensor::of<int64_t>({2, 2}, {-1, 0, 0, 1})),
      moves("Gather", {}, {3}, {4, 5, 6}, Tensor::scalar<int32_t>(1)),
      {"Sizes", sizes},
      moves("ResizeNearest", {{"scales", Floats{0.5F, 2}}}, {1, 6}, {1, 1, 2, 2, 3, 3}),
      nearest("half_pixel", "round_prefer_floor", {10, 30}),
      nearest("half_pixel", "round_prefer_ceil", {20, 40}),
      nearest("asymmetric", "floor", {10, 10, 20, 30, 40}),
      nearest("asymmetric", "ceil", {10, 20, 30, 40, 40}),
      nearest("align_corners", "floor", {10, 20, 40}),
      nearest("tf_half_pixel_for_nn", "floor", {10, 30, 40}),
      {"ResizeLinear", bilinear},
      resizes("ResizeLinear", "half_pixel", {}, {10, 12.5, 17.5, 22.5, 27.5, 32.5, 37.5, 40}),
      resizes("ResizeLinear", "half_pixel", {}, {25}),
      resizes("ResizeLinear", "pytorch_half_pixel", {}, {10}),
      resizes("ResizeLinear", "asymmetric", {}, {10, 18, 26, 34, 40}),
      resizes("ResizeLinear", "half_pixel", {{"scales", Floats{0.625F}}}, {13, 29}),
      resizes("ResizeLinear", "half_pixel_symmetric", {{"scales", Floats{0.625F}}}, {17, 33}),
  };
}

} // namespace qc::test
