// Scalar expressions: the body or epilogue of every kernel.
//
// Each operation has one defined result for every input, so all backends can agree bit for bit.
// Expressions know their range and simplify as they are built, but never in a way that changes a
// result: float operations are not reassociated.
#pragma once

#include "qc/Tensor/Dim.h"
#include "qc/Tensor/ElemKind.h"

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace qc {

enum class ExprOp : uint8_t {
  Constant,
  Size,        ///< The present value of a named size, as an int64.
  Axis,        ///< The position along one of the kernel's loops, as an int64.
  Accumulator, ///< The result of the kernel's reduction or contraction.
  Load,        ///< A buffer's element. The operands are its index, which is in bounds.
  Add,         ///< Integers wrap.
  Sub,
  Mul,
  Div, ///< Integers truncate, and give 0 for a zero divisor.
  Rem, ///< Of integers, with the dividend's sign; 0 for a zero divisor.
  Min, ///< b < a ? b : a, so a NaN on the left passes and one on the right does not.
  Max, ///< a < b ? b : a
  And,
  Or,
  Xor,
  ShiftLeft,  ///< By less than the width.
  ShiftRight, ///< Arithmetic for signed kinds.
  Less,
  LessEqual,
  Equal,
  Select, ///< Both sides are evaluated.
  Cast,   ///< Integers wrap. A float truncates and saturates, and NaN becomes 0.
  Bitcast,
  RoundToInt, ///< Float32 within roundToIntLimit to int32, half to even.
  Sqrt,
};

inline constexpr float roundToIntLimit = 1 << 22;

/// A value of any kind: floats in `real`; integers and bools, extended to 64 bits, in `integer`.
union Scalar {
  int64_t integer;
  double real;
};

/// Bounds that hold for every input.
struct Range {
  double lowest;
  double highest;
  bool mayBeNaN = false;

  static Range full(ElemKind kind);
  bool isWithin(double low, double high) const {
    return !mayBeNaN && lowest >= low && highest <= high;
  }
  /// True if the integer kind holds every value in the range.
  bool fits(ElemKind kind) const;
  Range merged(const Range &other) const;
  bool operator==(const Range &) const = default;
};

enum class BufferId : int32_t {};
constexpr size_t indexOf(BufferId id) { return static_cast<size_t>(id); }

struct ExprNode;
class Expr;
using Exprs = std::vector<Expr>;

/// Equal expressions share one node, so comparing and hashing them takes constant time.
class Expr {
public:
  /// The int64 zero.
  Expr();

  static Expr constant(ElemKind kind, Scalar value);
  /// `value` must be representable in `kind`, but for the rounding of a float.
  static Expr number(ElemKind kind, double value);
  static Expr index(int64_t value) { return constant(ElemKind::Int64, {.integer = value}); }
  static Expr size(const Dim &dim);
  static Expr axis(int position, const Dim &extent);
  static Expr accumulator(ElemKind kind, Range range);
  static Expr load(BufferId buffer, ElemKind kind, Range range, Exprs index);
  /// An operation other than those above, simplified.
  static Expr apply(ExprOp op, ElemKind kind, Exprs operands);

  ExprOp op() const;
  ElemKind kind() const;
  const Exprs &operands() const;
  const Expr &operand(size_t position) const { return operands()[position]; }
  const Range &range() const;
  /// The longest chain of operations below it.
  int depth() const;

  bool isConstant() const { return op() == ExprOp::Constant; }
  /// Of a Constant, an Axis and a Load.
  Scalar value() const;
  int axisPosition() const { return static_cast<int>(value().integer); }
  BufferId buffer() const { return static_cast<BufferId>(value().integer); }

  /// Of a Size, its symbol; of an Axis, its extent.
  const Dim &dim() const;

  bool usesAxis(int position) const;
  bool usesAccumulator() const;

  bool operator==(const Expr &) const = default;
  size_t hash() const { return std::hash<const ExprNode *>()(node_.get()); }

private:
  explicit Expr(std::shared_ptr<const ExprNode> node) : node_(std::move(node)) {}
  static Expr intern(ExprOp op, ElemKind kind, Scalar value, Range range, Exprs operands,
                     Dim dim = {});

  std::shared_ptr<const ExprNode> node_;
};

/// An expression, or a number that takes the kind of the expression beside it.
class ExprOrNumber {
public:
  ExprOrNumber(Expr expr) : expr_(std::move(expr)) {}
  ExprOrNumber(const Dim &dim) : expr_(Expr::size(dim)) {}
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  ExprOrNumber(Number number) : number_(static_cast<double>(number)) {}

  Expr beside(const ExprOrNumber &other) const;

private:
  std::optional<Expr> expr_;
  double number_ = 0;
};

Expr operator+(const ExprOrNumber &a, const ExprOrNumber &b);
Expr operator-(const ExprOrNumber &a, const ExprOrNumber &b);
Expr operator*(const ExprOrNumber &a, const ExprOrNumber &b);
Expr operator/(const ExprOrNumber &a, const ExprOrNumber &b);
Expr operator%(const ExprOrNumber &a, const ExprOrNumber &b);
Expr operator&(const ExprOrNumber &a, const ExprOrNumber &b);
Expr operator|(const ExprOrNumber &a, const ExprOrNumber &b);
Expr operator^(const ExprOrNumber &a, const ExprOrNumber &b);
Expr operator<<(const Expr &a, const ExprOrNumber &b);
Expr operator>>(const Expr &a, const ExprOrNumber &b);
Expr operator-(const Expr &a);
Expr operator!(const Expr &a);
Expr minimum(const ExprOrNumber &a, const ExprOrNumber &b);
Expr maximum(const ExprOrNumber &a, const ExprOrNumber &b);
/// A NaN passes.
Expr clamp(const Expr &x, const ExprOrNumber &lowest, const ExprOrNumber &highest);
Expr less(const ExprOrNumber &a, const ExprOrNumber &b);
Expr lessEqual(const ExprOrNumber &a, const ExprOrNumber &b);
Expr equal(const ExprOrNumber &a, const ExprOrNumber &b);
Expr select(const Expr &condition, const ExprOrNumber &ifTrue, const ExprOrNumber &ifFalse);
Expr cast(ElemKind kind, const Expr &x);
Expr bitcast(ElemKind kind, const Expr &x);
Expr roundToInt(const Expr &x);
Expr sqrt(const Expr &x);

/// Calls `visitor` once on each distinct node, operands first.
void forEachNode(std::span<const Expr> roots, const std::function<void(const Expr &)> &visitor);

/// Rebuilds from the leaves up. `rule` gets each node with its operands already rebuilt.
Expr rebuild(const Expr &root, const std::function<Expr(const Expr &)> &rule);

/// Puts `values[i]` in the place of axis i.
Expr substituteAxes(const Expr &root, std::span<const Expr> values);
Exprs substituteAxes(std::span<const Expr> roots, std::span<const Expr> values);

std::ostream &operator<<(std::ostream &out, const Expr &expr);

} // namespace qc

template <>
struct std::hash<qc::Expr> {
  size_t operator()(const qc::Expr &expr) const { return expr.hash(); }
};
