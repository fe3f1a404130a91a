#include "qc/Tensor/ElemKind.h"

#include <array>
#include <limits>
#include <ostream>

namespace qc {

int64_t highestOf(ElemKind kind) {
  if (kind == ElemKind::Bool)
    return 1;
  int64_t unusedBits = 64 - 8 * sizeOf(kind) + (isSigned(kind) || sizeOf(kind) == 8);
  return static_cast<int64_t>(std::numeric_limits<uint64_t>::max() >> unusedBits);
}

int64_t lowestOf(ElemKind kind) { return isSigned(kind) ? -highestOf(kind) - 1 : 0; }

std::string_view nameOf(ElemKind kind) {
  constexpr std::array names = {"bool",   "int8",  "uint8",  "int16",   "uint16",  "int32",
                                "uint32", "int64", "uint64", "float16", "float32", "float64"};
  return names[static_cast<size_t>(kind)];
}

std::ostream &operator<<(std::ostream &out, ElemKind kind) { return out << nameOf(kind); }

} // namespace qc
