// A dimension: an integer, or an expression over named sizes such as "batch".
#pragma once

#include <cstdint>
#include <iosfwd>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace qc {

/// Both ends are included.
struct DimRange {
  static constexpr int64_t unbounded = INT64_MAX;

  int64_t lowest = 0;
  int64_t highest = unbounded;

  bool operator==(const DimRange &) const = default;
};

class Dim;
using DimBindings = std::map<std::string, int64_t>;
using DimRanges = std::map<std::string, DimRange>;
using DimSubstitutions = std::map<std::string, Dim>;

/// Sums and products are kept as a polynomial in a canonical order, so equal expressions compare
/// equal however they were built. Named sizes are never negative.
class Dim {
public:
  enum class Form { Constant, Symbol, Add, Mul, FloorDiv, Min, Max };
  struct Parts;

  Dim(int64_t value = 0) : constant_(value) {}
  /// Code can be generated for a named size once its range has an upper end.
  static Dim symbol(std::string name, DimRange range = {});

  bool isConstant() const { return !terms_; }
  /// For a constant only.
  int64_t value() const { return constant_; }
  /// The outermost operation and its operands.
  Parts parts() const;

  /// Replaces the named sizes that `bindings` holds.
  Dim bind(const DimBindings &bindings) const;
  Dim substitute(const DimSubstitutions &replacements) const;
  void collectSymbols(std::set<std::string> &names) const;
  /// Holds for every value of the named sizes, but may be wider than it need be.
  DimRange bounds() const;
  bool isNonNegative() const { return bounds().lowest >= 0; }

  friend Dim operator+(const Dim &a, const Dim &b);
  friend Dim operator*(const Dim &a, const Dim &b);
  friend Dim operator-(const Dim &a, const Dim &b) { return a + b * -1; }
  /// Rounds down. Division by zero gives zero.
  friend Dim floorDiv(const Dim &a, const Dim &b);
  friend Dim min(const Dim &a, const Dim &b);
  friend Dim max(const Dim &a, const Dim &b);
  friend bool operator==(const Dim &a, const Dim &b);
  friend std::ostream &operator<<(std::ostream &out, const Dim &dim);

private:
  struct Term;
  static Dim fromTerms(std::vector<Term> terms);
  static Dim opaque(Parts parts);
  std::vector<Term> allTerms() const;

  int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

struct Dim::Parts {
  Form form;
  std::string name; ///< Of a Symbol.
  Dim lhs, rhs;     ///< Of the forms with two operands.
  DimRange range;   ///< Of a Symbol.
};

inline Dim ceilDiv(const Dim &value, int64_t divisor) {
  return floorDiv(value + (divisor - 1), divisor);
}

/// False only if the two differ for every value of the named sizes.
bool mayEqual(const Dim &a, const Dim &b);

using Shape = std::vector<Dim>;
using Extents = std::vector<int64_t>;

bool isStatic(const Shape &shape);
/// For a static shape only.
Extents extentsOf(const Shape &shape);
/// The upper bound of each dimension.
Extents capacityOf(const Shape &shape);
Shape shapeOf(std::span<const int64_t> extents);
Shape bindShape(const Shape &shape, const DimBindings &bindings);
Dim elementCount(std::span<const Dim> shape);
/// The distance in elements between neighbours along each axis of a dense row-major tensor.
Extents denseStrides(std::span<const int64_t> extents);
/// "[batch, 3, 224, 224]"
std::string toString(const Shape &shape);

} // namespace qc
