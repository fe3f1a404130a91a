// How a shader holds a value of each kind, and the GLSL for each operation on such values.
#pragma once

#include "Shader.h"

namespace qc::vulkan {

/// Integers of up to 32 bits are ints, and so is an int64 whose range allows it.
enum class GlslType { Bool, Int, UInt, Int64, UInt64, Float, Double };

GlslType typeOf(ElemKind kind);
GlslType typeOf(const Expr &node);
/// Also has the shader include what the type needs.
std::string nameOf(Shader &shader, GlslType type);

/// A variable or a literal.
struct Value {
  std::string text;
  GlslType type;
};

std::string convert(Shader &shader, const Value &value, GlslType type);
std::string literal(Shader &shader, const Expr &constant);
/// For a node with operands, other than a load. The result has the node's type.
std::string operation(Shader &shader, const Expr &node, std::span<const Value> operands);

/// Between a value and the uint, or for 64 bits the uvec2, that memory holds. `bits` may have other
/// elements above and below the one that starts at `firstBit`.
std::string fromBits(Shader &shader, ElemKind kind, const std::string &bits, int64_t firstBit);
std::string toBits(Shader &shader, ElemKind kind, const Value &value);

} // namespace qc::vulkan
