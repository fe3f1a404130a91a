// The op table. Everything that qc knows about an op stands in its one OpDef (lib/Graph/Ops).
#pragma once

#include "qc/Graph/Attributes.h"
#include "qc/Tensor/Tensor.h"

#include <functional>

namespace qc {

class Builder;
class Graph;
class NodeLowering;

/// Identifies a value within its graph.
enum class ValueId : int32_t {};
using ValueIds = std::vector<ValueId>;
constexpr size_t indexOf(ValueId id) { return static_cast<size_t>(id); }

/// The graphs that a branch or a loop runs.
using Bodies = std::vector<std::shared_ptr<const Graph>>;

/// How an op relates to quantized values. Under every rule but Never it may read quantized
/// operands, which stand for their real values, and a float32 result may be given a quantized type.
enum class QuantRule {
  Never,
  /// Dequantizes, computes in float32 and quantizes, inside one kernel.
  Computes,
  /// Only moves or selects elements. If its float operands and its result have the same per-tensor
  /// parameters, it works on the codes.
  PassesThrough,
  /// Sums products of operands 0 and 1, exactly and in integers when both are quantized.
  Multiplies,
  /// Quantize, Dequantize and Rescale.
  Converts,
};

struct AttributeSpec {
  std::string name;
  Attribute fallback; ///< Also gives the attribute's type.
  bool isRequired = false;
};

/// What a shape rule sees. Quantized and float16 operands appear as float32.
struct NodeSignature {
  std::vector<Type> operands;
  std::vector<const Tensor *> constants; ///< One per operand; null where it is computed.
  const Attributes &attributes;
  const Bodies &bodies;
};

using Types = std::vector<Type>;

struct OpDef {
  static constexpr int anyCount = 1 << 20;

  std::string name;
  std::string summary;
  int minOperands;
  int maxOperands;
  std::vector<AttributeSpec> attributes;
  QuantRule rule;
  /// Checks the operands and attributes, and gives the real type of each result.
  std::function<Result<Types>(const NodeSignature &)> infer;
  std::function<void(NodeLowering &)> lower;
  /// Of a Multiplies op: the axis of operand 1 along which its outputs lie, if there is one. Its
  /// parameters may vary along that axis without leaving the integer path.
  std::function<std::optional<int>(const Type &weights)> weightChannelAxis;
  /// Of a Multiplies op: how many products at most are summed into an element of the result.
  std::function<Dim(const Type &input, const Type &weights)> productsPerOutput;
  /// Of a composite op, in the place of `infer` and `lower`: builds the same results from other
  /// ops. It gets the operands as they are, quantized or not, and reports faults through
  /// Builder::fail.
  std::function<ValueIds(Builder &, const ValueIds &operands, const Attributes &)> expand;
};

/// Every op, sorted by name.
std::span<const OpDef> allOps();
/// Null if there is no such op.
const OpDef *findOp(std::string_view name);

} // namespace qc
