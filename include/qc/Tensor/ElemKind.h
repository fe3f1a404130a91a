// The kinds of number that a tensor can hold.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <string_view>
#include <type_traits>

namespace qc {

enum class ElemKind : uint8_t {
  Bool,
  Int8,
  UInt8,
  Int16,
  UInt16,
  Int32,
  UInt32,
  Int64,
  UInt64,
  Float16, ///< Only stored: ops compute in float32 and round their result.
  Float32,
  Float64,
};

using Half = _Float16;

/// Calls `visitor` with a zero of the C++ type that stores `kind`.
template <typename Visitor>
constexpr decltype(auto) visitKind(ElemKind kind, Visitor &&visitor) {
  // clang-format off
  switch (kind) {
  case ElemKind::Bool: return visitor(bool{});
  case ElemKind::Int8: return visitor(int8_t{});
  case ElemKind::UInt8: return visitor(uint8_t{});
  case ElemKind::Int16: return visitor(int16_t{});
  case ElemKind::UInt16: return visitor(uint16_t{});
  case ElemKind::Int32: return visitor(int32_t{});
  case ElemKind::UInt32: return visitor(uint32_t{});
  case ElemKind::Int64: return visitor(int64_t{});
  case ElemKind::UInt64: return visitor(uint64_t{});
  case ElemKind::Float16: return visitor(Half{});
  case ElemKind::Float32: return visitor(float{});
  case ElemKind::Float64: break;
  }
  // clang-format on
  return visitor(double{});
}

template <typename T>
inline constexpr ElemKind kindOf = [] {
  auto kind = ElemKind::Bool;
  while (!visitKind(kind, [](auto zero) { return std::is_same_v<decltype(zero), T>; }))
    kind = static_cast<ElemKind>(static_cast<uint8_t>(kind) + 1);
  return kind;
}();

constexpr int64_t sizeOf(ElemKind kind) {
  return visitKind(kind, [](auto zero) -> int64_t { return sizeof(zero); });
}
constexpr bool isFloat(ElemKind kind) { return kind >= ElemKind::Float16; }
constexpr bool isInteger(ElemKind kind) { return !isFloat(kind) && kind != ElemKind::Bool; }
constexpr bool isSigned(ElemKind kind) {
  return isFloat(kind) ||
         visitKind(kind, [](auto zero) { return std::is_signed_v<decltype(zero)>; });
}

/// The ends of an integer kind. UInt64's upper end is given as Int64's.
int64_t lowestOf(ElemKind kind);
int64_t highestOf(ElemKind kind);

/// NumPy's name for the kind: "float32", "uint8", "bool".
std::string_view nameOf(ElemKind kind);
std::ostream &operator<<(std::ostream &out, ElemKind kind);

} // namespace qc
