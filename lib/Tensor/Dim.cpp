#include "qc/Tensor/Dim.h"

#include "LostDim.h"
#include "qc/Support/Arithmetic.h"
#include "qc/Support/Text.h"

#include <algorithm>
#include <optional>

namespace qc {
namespace {

struct Complexity {
  int64_t size = 0;
  int64_t depth = 0;

  bool isTooHigh() const { return size > maxFormulaSize || depth > maxFormulaDepth; }
};

/// A factor that the polynomial does not look into. `key` identifies and orders it.
struct Factor {
  std::string key;
  Dim::Parts parts;
  Complexity complexity;

  bool operator==(const Factor &other) const { return key == other.key; }
  bool operator<(const Factor &other) const { return key < other.key; }
};

template <typename Terms>
Complexity complexityOf(const Terms &terms) {
  Complexity sum;
  for (const auto &term : terms)
    for (const Factor &factor : term.factors) {
      sum.size += factor.complexity.size;
      sum.depth = std::max(sum.depth, std::ssize(term.factors) + factor.complexity.depth);
    }
  return {sum.size + std::ssize(terms), sum.depth + std::ssize(terms)};
}

/// Unlike the printed form, this cannot be imitated by a symbol's name.
std::string keyOf(const Dim::Parts &parts) {
  if (parts.form == Dim::Form::Constant)
    return concat(parts.lhs.value());
  if (parts.form == Dim::Form::Symbol)
    return concat("$", parts.name.size(), ":", parts.name, parts.range.lowest, ":",
                  parts.range.highest);
  return concat("(", static_cast<int>(parts.form), " ", keyOf(parts.lhs.parts()), " ",
                keyOf(parts.rhs.parts()), ")");
}

bool isPlainLetter(unsigned char letter) { return letter >= ' ' && letter != 0x7f; }

int64_t floorQuotient(int64_t a, int64_t b) {
  if (b == 0 || b == -1)
    return saturatingMul(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

/// The sum of two upper bounds. An unbounded end stays so, whatever is added.
int64_t upperSum(int64_t a, int64_t b) {
  return std::max(a, b) == DimRange::unbounded ? DimRange::unbounded : saturatingAdd(a, b);
}

DimRange overCorners(DimRange a, DimRange b, int64_t (*function)(int64_t, int64_t)) {
  auto [lowest, highest] =
      std::minmax({function(a.lowest, b.lowest), function(a.lowest, b.highest),
                   function(a.highest, b.lowest), function(a.highest, b.highest)});
  return {lowest, highest};
}

DimRange quotientBounds(DimRange a, DimRange b) {
  if (b.lowest < 0)
    return {-DimRange::unbounded, DimRange::unbounded};
  if (b.lowest == 0)
    return {std::min<int64_t>(a.lowest, 0), std::max<int64_t>(a.highest, 0)};
  return overCorners(a, b, [](int64_t x, int64_t y) {
    return x == DimRange::unbounded || x <= -DimRange::unbounded ? x : floorQuotient(x, y);
  });
}

/// False where it cannot tell. A clamped size often meets the size that it was clamped to.
bool isAtLeast(const Dim &a, const Dim &b) {
  auto picks = [](const Dim::Parts &parts, Dim::Form form, const Dim &dim) {
    return parts.form == form && (parts.lhs == dim || parts.rhs == dim);
  };
  return (a - b).isNonNegative() || picks(b.parts(), Dim::Form::Min, a) ||
         picks(a.parts(), Dim::Form::Max, b);
}

/// floor((floor(x / a) + c) / b) is floor((x + c * a) / (a * b)). A chain of strided windows and an
/// exporter's short formula for it then agree.
std::optional<Dim> joinedQuotient(const Dim &dividend, int64_t constant, int64_t divisor) {
  constexpr int64_t largestDivisor = 1 << 24;
  Dim::Parts inner = (dividend - constant).parts();
  if (inner.form != Dim::Form::FloorDiv || !inner.rhs.isConstant() || inner.rhs.value() < 1 ||
      saturatingMul(inner.rhs.value(), divisor) > largestDivisor)
    return std::nullopt;
  return floorDiv(inner.lhs + inner.rhs * constant, inner.rhs * divisor);
}

} // namespace

struct Dim::Term {
  int64_t coefficient;
  std::vector<Factor> factors; // Sorted.

  bool operator==(const Term &) const = default;

  std::optional<Term> dividedBy(const Term &divisor) const {
    int64_t quotient = floorQuotient(coefficient, divisor.coefficient);
    if (saturatingMul(quotient, divisor.coefficient) != coefficient ||
        !std::includes(factors.begin(), factors.end(), divisor.factors.begin(),
                       divisor.factors.end()))
      return std::nullopt;
    Term result{quotient, {}};
    std::set_difference(factors.begin(), factors.end(), divisor.factors.begin(),
                        divisor.factors.end(), std::back_inserter(result.factors));
    return result;
  }
};

Dim Dim::symbol(std::string name, DimRange range) {
  return opaque({Form::Symbol, std::move(name), 0, 0, range});
}

Dim Dim::opaque(Parts parts) {
  bool commutes = parts.form == Form::Min || parts.form == Form::Max;
  if (commutes && keyOf(parts.rhs.parts()) < keyOf(parts.lhs.parts()))
    std::swap(parts.lhs, parts.rhs);
  Complexity complexity{.size = 1};
  for (const Dim *operand : {&parts.lhs, &parts.rhs})
    if (operand->terms_) {
      auto [size, depth] = complexityOf(*operand->terms_);
      complexity = {complexity.size + size, std::max(complexity.depth, depth)};
    }
  std::string key = keyOf(parts);
  return fromTerms({{1, {{std::move(key), std::move(parts), complexity}}}});
}

Dim Dim::fromTerms(std::vector<Term> terms) {
  if (complexityOf(terms).isTooHigh()) {
    Parts lost{Form::Symbol, "?", 0, 0, {-DimRange::unbounded, DimRange::unbounded}};
    terms = {{1, {{"", std::move(lost), {.size = maxFormulaSize + 1}}}}};
  }
  std::map<std::vector<Factor>, int64_t> coefficients;
  for (Term &term : terms) {
    int64_t &sum = coefficients[std::move(term.factors)];
    sum = saturatingAdd(sum, term.coefficient);
  }
  Dim dim;
  std::vector<Term> merged;
  for (const auto &[factors, coefficient] : coefficients) {
    if (factors.empty())
      dim.constant_ = coefficient;
    else if (coefficient != 0)
      merged.push_back({coefficient, factors});
  }
  if (!merged.empty())
    dim.terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
  return dim;
}

std::vector<Dim::Term> Dim::allTerms() const {
  std::vector<Term> terms = terms_ ? *terms_ : std::vector<Term>();
  if (constant_ != 0)
    terms.push_back({constant_, {}});
  return terms;
}

Dim::Parts Dim::parts() const {
  if (isConstant())
    return {Form::Constant, {}, *this, 0};
  std::vector<Term> terms = allTerms();
  Term last = terms.back();
  terms.pop_back();
  if (!terms.empty())
    return {Form::Add, {}, fromTerms(std::move(terms)), fromTerms({last})};
  if (last.coefficient != 1)
    return {Form::Mul, {}, last.coefficient, fromTerms({{1, last.factors}})};
  Parts factor = last.factors.back().parts;
  last.factors.pop_back();
  return last.factors.empty() ? factor : Parts{Form::Mul, {}, fromTerms({last}), opaque(factor)};
}

Dim Dim::bind(const DimBindings &bindings) const {
  return isConstant() ? *this : substitute({bindings.begin(), bindings.end()});
}

Dim Dim::substitute(const DimSubstitutions &replacements) const {
  if (isConstant())
    return *this;
  Parts split = parts();
  if (split.form == Form::Symbol) {
    auto replacement = replacements.find(split.name);
    return replacement == replacements.end() ? *this : replacement->second;
  }
  Dim lhs = split.lhs.substitute(replacements);
  Dim rhs = split.rhs.substitute(replacements);
  switch (split.form) {
  case Form::Add:
    return lhs + rhs;
  case Form::Mul:
    return lhs * rhs;
  case Form::FloorDiv:
    return floorDiv(lhs, rhs);
  case Form::Min:
    return min(lhs, rhs);
  default:
    return max(lhs, rhs);
  }
}

void Dim::collectSymbols(std::set<std::string> &names) const {
  if (isConstant())
    return;
  Parts split = parts();
  if (split.form == Form::Symbol)
    names.insert(split.name);
  split.lhs.collectSymbols(names);
  split.rhs.collectSymbols(names);
}

DimRange Dim::bounds() const {
  if (isConstant())
    return {constant_, constant_};
  Parts split = parts();
  if (split.form == Form::Symbol)
    return split.range;
  DimRange a = split.lhs.bounds();
  DimRange b = split.rhs.bounds();
  switch (split.form) {
  case Form::Add:
    return {-upperSum(saturatingMul(a.lowest, -1), saturatingMul(b.lowest, -1)),
            upperSum(a.highest, b.highest)};
  case Form::Mul:
    return overCorners(a, b, saturatingMul);
  case Form::FloorDiv:
    return quotientBounds(a, b);
  case Form::Min:
    return {std::min(a.lowest, b.lowest), std::min(a.highest, b.highest)};
  default:
    return {std::max(a.lowest, b.lowest), std::max(a.highest, b.highest)};
  }
}

Dim operator+(const Dim &a, const Dim &b) {
  if (a.isConstant() && b.isConstant())
    return saturatingAdd(a.value(), b.value());
  std::vector<Dim::Term> terms = a.allTerms();
  std::ranges::copy(b.allTerms(), std::back_inserter(terms));
  return Dim::fromTerms(std::move(terms));
}

Dim operator*(const Dim &a, const Dim &b) {
  if (a.isConstant() && b.isConstant())
    return saturatingMul(a.value(), b.value());
  std::vector<Dim::Term> terms;
  for (const Dim::Term &left : a.allTerms())
    for (const Dim::Term &right : b.allTerms()) {
      Dim::Term term{saturatingMul(left.coefficient, right.coefficient), {}};
      std::merge(left.factors.begin(), left.factors.end(), right.factors.begin(),
                 right.factors.end(), std::back_inserter(term.factors));
      terms.push_back(std::move(term));
      if (std::ssize(terms) > maxFormulaDepth) // The rest cannot save it.
        return Dim::fromTerms(std::move(terms));
    }
  return Dim::fromTerms(std::move(terms));
}

Dim floorDiv(const Dim &a, const Dim &b) {
  if (b == 0 || (a.isConstant() && b.isConstant()))
    return floorQuotient(a.value(), b.value());
  if (isLost(a) || isLost(b))
    return a + b;
  if (a == b)
    return 1;
  std::vector<Dim::Term> divisor = b.allTerms();
  std::vector<Dim::Term> exact;
  std::vector<Dim::Term> remainder;
  for (const Dim::Term &term : a.allTerms()) {
    std::optional<Dim::Term> quotient = term.dividedBy(divisor[0]);
    if (divisor.size() > 1 && quotient && Dim::fromTerms({*quotient}) * b == a)
      return Dim::fromTerms({*quotient});
    if (divisor.size() == 1 && quotient)
      exact.push_back(std::move(*quotient));
    else
      remainder.push_back(term);
  }
  Dim whole = Dim::fromTerms(std::move(exact));
  Dim rest = Dim::fromTerms(std::move(remainder));
  if (rest == 0 || (rest.isConstant() && b.isConstant()))
    return whole + floorQuotient(rest.value(), b.value());
  if (b.isConstant() && b.value() > 0) {
    // A constant below the divisor makes the form unique.
    whole = whole + floorQuotient(rest.constant_, b.value());
    rest.constant_ %= b.value();
    rest.constant_ += rest.constant_ < 0 ? b.value() : 0;
    if (std::optional<Dim> joined = joinedQuotient(rest, rest.constant_, b.value()))
      return whole + *joined;
  }
  return whole + Dim::opaque({Dim::Form::FloorDiv, {}, rest, b});
}

Dim min(const Dim &a, const Dim &b) {
  if (a.isConstant() && b.isConstant())
    return std::min(a.value(), b.value());
  if (isAtLeast(b, a))
    return a;
  return isAtLeast(a, b) ? b : Dim::opaque({Dim::Form::Min, {}, a, b});
}

Dim max(const Dim &a, const Dim &b) {
  if (a.isConstant() && b.isConstant())
    return std::max(a.value(), b.value());
  if (isAtLeast(a, b))
    return a;
  return isAtLeast(b, a) ? b : Dim::opaque({Dim::Form::Max, {}, a, b});
}

bool operator==(const Dim &a, const Dim &b) {
  bool isLost = a.terms_ && a.terms_->front().factors.front().key.empty();
  return !isLost && a.constant_ == b.constant_ &&
         (a.terms_ == b.terms_ || (a.terms_ && b.terms_ && *a.terms_ == *b.terms_));
}

std::ostream &operator<<(std::ostream &out, const Dim &dim) {
  Dim::Parts parts = dim.parts();
  switch (parts.form) {
  case Dim::Form::Constant:
    return out << dim.value();
  case Dim::Form::Symbol:
    return out << (std::ranges::all_of(parts.name, isPlainLetter) ? parts.name : quote(parts.name));
  case Dim::Form::Add:
    if (parts.rhs.isConstant() && parts.rhs.value() < 0)
      return out << parts.lhs << " - " << Dim(0) - parts.rhs;
    return out << parts.lhs << " + " << parts.rhs;
  case Dim::Form::Mul:
    return out << parts.lhs << "*" << parts.rhs;
  case Dim::Form::FloorDiv:
    return out << "floorDiv(" << parts.lhs << ", " << parts.rhs << ")";
  default:
    return out << (parts.form == Dim::Form::Min ? "min(" : "max(") << parts.lhs << ", " << parts.rhs
               << ")";
  }
}

bool mayEqual(const Dim &a, const Dim &b) { return a == b || !(a - b).isConstant(); }

bool isStatic(const Shape &shape) { return std::ranges::all_of(shape, &Dim::isConstant); }

Extents extentsOf(const Shape &shape) {
  Extents extents(shape.size());
  std::ranges::transform(shape, extents.begin(), &Dim::value);
  return extents;
}

Extents capacityOf(const Shape &shape) {
  Extents capacity;
  for (const Dim &dim : shape)
    capacity.push_back(std::max<int64_t>(dim.bounds().highest, 0));
  return capacity;
}

Shape shapeOf(std::span<const int64_t> extents) { return {extents.begin(), extents.end()}; }

Shape bindShape(const Shape &shape, const DimBindings &bindings) {
  Shape bound;
  for (const Dim &dim : shape)
    bound.push_back(dim.bind(bindings));
  return bound;
}

Dim elementCount(std::span<const Dim> shape) {
  Dim count = 1;
  for (const Dim &dim : shape)
    count = count * dim;
  return count;
}

Extents denseStrides(std::span<const int64_t> extents) {
  Extents strides(extents.size(), 1);
  for (size_t axis = extents.size(); axis > 1; --axis)
    strides[axis - 2] = strides[axis - 1] * extents[axis - 1];
  return strides;
}

std::string toString(const Shape &shape) { return concat("[", join(shape), "]"); }

} // namespace qc
