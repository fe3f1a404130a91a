// The numbers that go into a quantized graph, apart from the structure that holds them.
#pragma once

#include "qc/Graph/Graph.h"
#include "qc/Quantization/Parameters.h"

namespace qc {

struct ProductRecipe {
  /// Of its computed factors: Int8 or Int16.
  ElemKind storage = ElemKind::Int8;
  /// Finds its input's scales at run time (RowScaler).
  bool scalesRows = false;
  /// Why it stays in float, if it does.
  std::optional<std::string> floatReason;
  /// Of the codes of scaled rows.
  int32_t rowOffset = 0;
  /// Of attention: whether the weights that it works out have 16 bits, whatever its factors have.
  bool hasWideWeights = false;
};

struct EncodedWeights {
  Tensor weights;
  /// Takes the place of the product's bias, or becomes its bias if it has none.
  std::optional<Tensor> bias;
};

/// `graph` is the float graph that is being quantized, or a body in it.
class Recipe {
public:
  virtual ~Recipe() = default;

  /// What codes of this kind cover for a computed value. An error names a tensor that the profile
  /// lacks.
  virtual Result<RealRange> rangeOf(const Graph &graph, ValueId value, ElemKind storage) const = 0;
  /// All that the value held, for where clipping it would show.
  virtual Result<RealRange> wholeRangeOf(const Graph &graph, ValueId value) const = 0;
  /// Whether the profile has the value, which a body's values lack if no sample reached them.
  virtual bool knows(const Graph &graph, ValueId value) const = 0;
  /// For a node with factorCount() > 0.
  virtual ProductRecipe productRecipe(const Graph &graph, const Node &product) const = 0;
  /// For a product whose operand 1 is a constant. `input` is what operand 0 is quantized with, and
  /// nothing where rows are scaled at run time. Fails if no scale lets the bias fit.
  virtual Result<EncodedWeights> encode(const Graph &graph, const Node &product,
                                        const std::optional<Quantization> &input) = 0;
};

} // namespace qc
