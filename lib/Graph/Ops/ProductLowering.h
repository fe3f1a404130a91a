// Lowers the ops that sum products to contractions: in integers where both operands are quantized,
// and in float32 otherwise. An op supplies only its indexing.
#pragma once

#include "NodeLowering.h"

namespace qc {

struct ProductIndexing {
  Shape extents;
  Shape reducedExtents; ///< With the input channel last.
  Exprs input;
  Exprs weights;
  Exprs result;
  Expr bias;
  Extents overhang; ///< See Contraction.
};

/// The op on bare 8- and 16-bit integers, less the offsets in its attributes, with an int32 result.
OpDef integerForm(const OpDef &op);

/// Operand 0 is the input, operand 1 the weights, and operand 2, if there is one, the bias.
class ProductLowering {
public:
  explicit ProductLowering(NodeLowering &node);

  void add(const ProductIndexing &indexing);

private:
  bool canUseIntegers() const;
  bool canUseBlocks() const;
  void prepareIntegers();
  void prepareBlocks();
  BufferId realBuffer(size_t position);
  double largestSum() const;
  bool biasJoinsSum() const;
  Store integerEpilogue(const ProductIndexing &indexing, Expr sum);
  Store realEpilogue(const ProductIndexing &indexing, const Expr &real, bool addsBias);

  NodeLowering &node_;
  Stored input_;
  Stored weights_;
  std::optional<int> channelAxis_;
  Contraction contraction_;
  Range sumRange_;
  /// Input scale times weight scale, for each channel of the weights. Empty where the accumulator
  /// is a real value already.
  std::vector<float> sumScales_;
};

} // namespace qc
