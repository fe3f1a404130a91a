// Normalizations, attention and embeddings against their formulas.
#include "OpCases.h"

#include "qc/Tensor/FusedRows.h"

#include <cmath>

namespace qc::test {
namespace {

constexpr Tolerance summed{1e-5, 1e-5};

OpCase normalization(const std::string &op, bool centers) {
  return {op, [=](Trial &t, Random &random) {
            for (const Ints &axes : {Ints{2}, Ints{1, 2}, Ints{0, 1, 2}}) {
              Tensor x = random.floats({2, 3, 19}, -2, 5);
              Tensor scale = random.floats({19});
              Array bias = centers ? Array(random.floats({19})) : Array({}, Numbers{0});
              ValueIds operands = {t.given(x), t.constant(scale)};
              Array centered = x;
              if (centers) {
                operands.push_back(
                    t.given(Tensor::of({19}, Floats(bias.values.begin(), bias.values.end()))));
                centered = combined(x, reduced(x, axes, meanOf), std::minus());
              }
              Array variance =
                  reduced(combined(centered, centered, std::multiplies()), axes, meanOf);
              Array factors = scale;
              t.expect(t.op(op, operands, {{"axis", axes[0]}, {"epsilon", 0.25F}}),
                       {centered.extents,
                        [&](const Extents &i) {
                          return centered(i) / std::sqrt(variance(i) + 0.25) * factors(i) + bias(i);
                        }},
                       summed);
            }
          }};
}

/// The operands are [heads, length, depth]. A row that sees nothing gives `ofMaskedRow`.
Array attended(const Array &q, const Array &k, const Array &v, const Array &mask, bool isCausal,
               double ofMaskedRow) {
  return {{q.extents[0], q.extents[1], v.extents[2]}, [&](const Extents &i) {
            double total = 0;
            double sum = 0;
            for (int64_t key = 0; key < k.extents[1] && (!isCausal || key <= i[1]); ++key) {
              double score = 0;
              for (int64_t d = 0; d < q.extents[2]; ++d)
                score += q({i[0], i[1], d}) * k({i[0], key, d});
              double weight = std::exp(score * 0.5 + mask({i[1], key}));
              total += weight;
              sum += weight * v({i[0], key, i[2]});
            }
            return total > 0 ? sum / total : ofMaskedRow;
          }};
}

void attention(Trial &t, Random &random) {
  Tensor mask = random.floats({5, 7});
  std::ranges::fill(mask.mutableValues<float>().subspan(14, 10), -INFINITY);
  Quantization grid = Quantization::perTensor(ElemKind::Int8, 1.0F / 128, 3);
  for (bool isQuantized : {false, true})
    for (int64_t variant : {0, 1}) {
      auto operand = [&](const Extents &shape) {
        return isQuantized ? random.integers(Type(grid, shapeOf(shape))) : random.floats(shape);
      };
      Tensor q = operand({3, 5, 8});
      Tensor k = operand({3, 7, 8});
      Tensor v = operand({3, 7, 6});
      t.expect(t.op("Attention", {t.given(q), t.given(k), t.given(v), t.given(mask)},
                    {{"scale", 0.5F}, {"is_causal", variant}, {"zeroes_masked_rows", variant}}),
               attended(q, k, v, mask, variant != 0, variant != 0 ? 0 : NAN),
               isQuantized ? Tolerance{0, 0.01} : summed);
    }
}

void fusedRows(Trial &t, Random &random) {
  for (int64_t bits : {8, 4}) {
    Tensor table = random.floats({9, 21}, -1, 2);
    Array real = table;
    Array indices = random.integers(Type(ElemKind::Int64, {2, 3}), 0, 8);
    Tensor rows =
        must(encodeFusedRows(table, {21, bits, bits == 4 ? ElemKind::Float16 : ElemKind::Float32}));
    Tensor given = Tensor::of({2, 3}, Ints(indices.values.begin(), indices.values.end()));
    t.expect(t.op("GatherFusedRows", {t.constant(rows), t.given(given)},
                  {{"columns", 21}, {"bits", bits}, {"has_float16_scales", int64_t{bits == 4}}}),
             {{2, 3, 21},
              [&](const Extents &i) {
                return real({static_cast<int64_t>(indices({i[0], i[1]})), i[2]});
              }},
             {0, 1.51 / ((1 << bits) - 1)});
  }
}

void lookUp(Trial &t, Random &random) {
  Builder function;
  function.output("y", function.op("Neg", {function.input("x", Shape())}));
  Bodies bodies = {std::make_shared<const Graph>(must(function.finish()))};
  Quantization grid = Quantization::perTensor(ElemKind::Int8, 0.5F, 3);
  for (ElemKind kind : {ElemKind::Int8, ElemKind::UInt8}) {
    Tensor codes = random.integers(Type(Quantization::perTensor(kind, 1, 0), {3, 45}));
    Tensor table = random.integers(Type(grid, {256}));
    Array positions = codes;
    for (const std::optional<Quantization> &result : {std::optional(grid), {}})
      t.expect(t.node({"Lookup", {t.given(codes), t.constant(table)}, {}, {}, {}, result, bodies}),
               {{3, 45}, [&](const Extents &i) {
                  auto entry = static_cast<int64_t>(positions(i)) - lowestOf(kind);
                  return (table.values<int8_t>()[entry] - 3) * 0.5;
                }});
  }
}

} // namespace

OpCases transformerCases() {
  return {normalization("LayerNormalization", true),
          normalization("RMSNormalization", false),
          {"Attention", attention},
          {"Lookup", lookUp},
          {"GatherFusedRows", fusedRows}};
}

} // namespace qc::test
