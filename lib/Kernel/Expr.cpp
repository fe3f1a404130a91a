#include "qc/Kernel/Expr.h"

#include "Simplify.h"
#include "qc/Support/Text.h"

#include <array>
#include <bit>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

namespace qc {

struct ExprNode {
  ExprOp op;
  ElemKind kind;
  Scalar value;
  Range range;
  Exprs operands;
  Dim dim;
  int depth = 0;
  uint64_t axes = 0;
  bool usesAccumulator = false;
};

namespace {

struct NodeHash {
  size_t operator()(const ExprNode *node) const {
    size_t hash = static_cast<size_t>(node->op) * 16 + static_cast<size_t>(node->kind);
    auto mix = [&](size_t more) { hash = std::rotl(hash * 0x9e3779b97f4a7c15, 29) ^ more; };
    mix(std::bit_cast<uint64_t>(node->value));
    mix(std::hash<double>()(node->range.highest));
    for (const Expr &operand : node->operands)
      mix(operand.hash());
    return hash;
  }
};

struct NodeEqual {
  bool operator()(const ExprNode *a, const ExprNode *b) const {
    return a->op == b->op && a->kind == b->kind &&
           std::bit_cast<uint64_t>(a->value) == std::bit_cast<uint64_t>(b->value) &&
           a->range == b->range && a->operands == b->operands && a->dim == b->dim;
  }
};

/// The nodes that are alive, so that an equal one is found and not made again.
class NodeTable {
public:
  // Never destroyed, since expressions in static storage may outlive it otherwise.
  static NodeTable &instance() {
    static auto *table = new NodeTable;
    return *table;
  }

  std::shared_ptr<const ExprNode> share(ExprNode node) {
    std::lock_guard lock(mutex_);
    if (auto found = nodes_.find(&node); found != nodes_.end()) {
      if (auto alive = found->second.lock())
        return alive;
      nodes_.erase(found);
    }
    std::shared_ptr<const ExprNode> made(new ExprNode(std::move(node)),
                                         [this](const ExprNode *dead) { release(dead); });
    nodes_.emplace(made.get(), made);
    return made;
  }

private:
  void release(const ExprNode *dead) {
    std::unique_ptr<const ExprNode> owned(dead);
    std::lock_guard lock(mutex_);
    // Another thread may have put an equal node in its place already.
    if (auto found = nodes_.find(dead); found != nodes_.end() && found->first == dead)
      nodes_.erase(found);
  }

  std::recursive_mutex mutex_;
  std::unordered_map<const ExprNode *, std::weak_ptr<const ExprNode>, NodeHash, NodeEqual> nodes_;
};

Expr binary(ExprOp op, const ExprOrNumber &a, const ExprOrNumber &b) {
  Expr lhs = a.beside(b);
  bool compares = op == ExprOp::Less || op == ExprOp::LessEqual || op == ExprOp::Equal;
  return Expr::apply(op, compares ? ElemKind::Bool : lhs.kind(), {lhs, b.beside(a)});
}

} // namespace

Expr::Expr() : Expr(index(0)) {}

Expr Expr::intern(ExprOp op, ElemKind kind, Scalar value, Range range, Exprs operands, Dim dim) {
  if (op != ExprOp::Constant && !isFloat(kind) && range.lowest == range.highest)
    return number(kind, range.lowest);
  ExprNode node{op, kind, value, range, std::move(operands), std::move(dim)};
  node.axes = op == ExprOp::Axis ? uint64_t{1} << value.integer : 0;
  node.usesAccumulator = op == ExprOp::Accumulator;
  for (const Expr &operand : node.operands) {
    node.depth = std::max(node.depth, operand.depth() + 1);
    node.axes |= operand.node_->axes;
    node.usesAccumulator |= operand.usesAccumulator();
  }
  return Expr(NodeTable::instance().share(std::move(node)));
}

Expr Expr::constant(ElemKind kind, Scalar value) {
  return intern(ExprOp::Constant, kind, value, rangeOfConstant(kind, value), {});
}

Expr Expr::number(ElemKind kind, double value) {
  if (!isFloat(kind))
    return constant(kind, {.integer = static_cast<int64_t>(value)});
  return constant(kind, {.real = kind == ElemKind::Float32 ? static_cast<float>(value) : value});
}

Expr Expr::size(const Dim &dim) {
  if (dim.isConstant())
    return index(dim.value());
  Dim::Parts parts = dim.parts();
  if (parts.form == Dim::Form::Symbol) {
    Range range{static_cast<double>(parts.range.lowest), static_cast<double>(parts.range.highest)};
    return intern(ExprOp::Size, ElemKind::Int64, {}, range, {}, dim);
  }
  Expr a = size(parts.lhs);
  Expr b = size(parts.rhs);
  switch (parts.form) {
  case Dim::Form::Add:
    return a + b;
  case Dim::Form::Mul:
    return a * b;
  case Dim::Form::FloorDiv:
    return select(less(a, 0), a - b + 1, a) / b;
  case Dim::Form::Min:
    return minimum(a, b);
  default:
    return maximum(a, b);
  }
}

Expr Expr::axis(int position, const Dim &extent) {
  Range range{0, static_cast<double>(std::max<int64_t>(extent.bounds().highest - 1, 0))};
  return intern(ExprOp::Axis, ElemKind::Int64, {.integer = position}, range, {}, extent);
}

Expr Expr::accumulator(ElemKind kind, Range range) {
  return intern(ExprOp::Accumulator, kind, {}, range, {});
}

Expr Expr::load(BufferId buffer, ElemKind kind, Range range, Exprs index) {
  return intern(ExprOp::Load, kind, {.integer = static_cast<int64_t>(buffer)}, range,
                std::move(index));
}

Expr Expr::apply(ExprOp op, ElemKind kind, Exprs operands) {
  if (std::optional<Expr> simpler = simplify(op, kind, operands))
    return *simpler;
  Range range = rangeOfOperation(op, kind, operands);
  return intern(op, kind, {}, range, std::move(operands));
}

ExprOp Expr::op() const { return node_->op; }
ElemKind Expr::kind() const { return node_->kind; }
const Exprs &Expr::operands() const { return node_->operands; }
const Range &Expr::range() const { return node_->range; }
int Expr::depth() const { return node_->depth; }
Scalar Expr::value() const { return node_->value; }
const Dim &Expr::dim() const { return node_->dim; }
bool Expr::usesAxis(int position) const { return (node_->axes >> position & 1) != 0; }
bool Expr::usesAccumulator() const { return node_->usesAccumulator; }

Expr ExprOrNumber::beside(const ExprOrNumber &other) const {
  return expr_ ? *expr_
               : Expr::number(other.expr_ ? other.expr_->kind() : ElemKind::Float32, number_);
}

Expr operator+(const ExprOrNumber &a, const ExprOrNumber &b) { return binary(ExprOp::Add, a, b); }
Expr operator-(const ExprOrNumber &a, const ExprOrNumber &b) { return binary(ExprOp::Sub, a, b); }
Expr operator*(const ExprOrNumber &a, const ExprOrNumber &b) { return binary(ExprOp::Mul, a, b); }
Expr operator/(const ExprOrNumber &a, const ExprOrNumber &b) { return binary(ExprOp::Div, a, b); }
Expr operator%(const ExprOrNumber &a, const ExprOrNumber &b) { return binary(ExprOp::Rem, a, b); }
Expr operator&(const ExprOrNumber &a, const ExprOrNumber &b) { return binary(ExprOp::And, a, b); }
Expr operator|(const ExprOrNumber &a, const ExprOrNumber &b) { return binary(ExprOp::Or, a, b); }
Expr operator^(const ExprOrNumber &a, const ExprOrNumber &b) { return binary(ExprOp::Xor, a, b); }
Expr operator<<(const Expr &a, const ExprOrNumber &b) { return binary(ExprOp::ShiftLeft, a, b); }
Expr operator>>(const Expr &a, const ExprOrNumber &b) { return binary(ExprOp::ShiftRight, a, b); }
Expr operator-(const Expr &a) { return isFloat(a.kind()) ? a * -1 : 0 - a; }
Expr operator!(const Expr &a) { return a ^ 1; }
Expr minimum(const ExprOrNumber &a, const ExprOrNumber &b) { return binary(ExprOp::Min, a, b); }
Expr maximum(const ExprOrNumber &a, const ExprOrNumber &b) { return binary(ExprOp::Max, a, b); }
Expr less(const ExprOrNumber &a, const ExprOrNumber &b) { return binary(ExprOp::Less, a, b); }
Expr equal(const ExprOrNumber &a, const ExprOrNumber &b) { return binary(ExprOp::Equal, a, b); }
Expr lessEqual(const ExprOrNumber &a, const ExprOrNumber &b) {
  return binary(ExprOp::LessEqual, a, b);
}
Expr clamp(const Expr &x, const ExprOrNumber &lowest, const ExprOrNumber &highest) {
  return minimum(maximum(x, lowest), highest);
}
Expr select(const Expr &condition, const ExprOrNumber &ifTrue, const ExprOrNumber &ifFalse) {
  Expr chosen = ifTrue.beside(ifFalse);
  return Expr::apply(ExprOp::Select, chosen.kind(), {condition, chosen, ifFalse.beside(ifTrue)});
}
Expr cast(ElemKind kind, const Expr &x) { return Expr::apply(ExprOp::Cast, kind, {x}); }
Expr bitcast(ElemKind kind, const Expr &x) { return Expr::apply(ExprOp::Bitcast, kind, {x}); }
Expr roundToInt(const Expr &x) { return Expr::apply(ExprOp::RoundToInt, ElemKind::Int32, {x}); }
Expr sqrt(const Expr &x) { return Expr::apply(ExprOp::Sqrt, x.kind(), {x}); }

void forEachNode(std::span<const Expr> roots, const std::function<void(const Expr &)> &visitor) {
  std::unordered_set<Expr> seen;
  auto walk = [&](auto &self, const Expr &node) -> void {
    if (!seen.insert(node).second)
      return;
    for (const Expr &operand : node.operands())
      self(self, operand);
    visitor(node);
  };
  for (const Expr &root : roots)
    walk(walk, root);
}

Expr rebuild(const Expr &root, const std::function<Expr(const Expr &)> &rule) {
  std::unordered_map<Expr, Expr> rebuilt;
  forEachNode({&root, 1}, [&](const Expr &node) {
    Exprs operands;
    for (const Expr &operand : node.operands())
      operands.push_back(rebuilt.at(operand));
    if (operands == node.operands()) {
      rebuilt.emplace(node, rule(node));
    } else if (node.op() == ExprOp::Load) {
      rebuilt.emplace(node, rule(Expr::load(node.buffer(), node.kind(), node.range(), operands)));
    } else {
      // Simplifying may give back an operand, which has been through the rule already.
      Expr applied = Expr::apply(node.op(), node.kind(), operands);
      bool isLeaf = applied.op() <= ExprOp::Load;
      rebuilt.emplace(node, isLeaf ? applied : rule(applied));
    }
  });
  return rebuilt.at(root);
}

Expr substituteAxes(const Expr &root, std::span<const Expr> values) {
  return rebuild(root, [&](const Expr &node) {
    return node.op() == ExprOp::Axis ? values[node.axisPosition()] : node;
  });
}

Exprs substituteAxes(std::span<const Expr> roots, std::span<const Expr> values) {
  Exprs results;
  for (const Expr &root : roots)
    results.push_back(substituteAxes(root, values));
  return results;
}

std::ostream &operator<<(std::ostream &out, const Expr &expr) {
  constexpr std::array names = {"",     "",        "",      "acc", "",    "add", "sub",
                                "mul",  "div",     "rem",   "min", "max", "and", "or",
                                "xor",  "shl",     "shr",   "lt",  "le",  "eq",  "select",
                                "cast", "bitcast", "round", "sqrt"};
  switch (expr.op()) {
  case ExprOp::Constant:
    return isFloat(expr.kind()) ? out << expr.value().real : out << expr.value().integer;
  case ExprOp::Size:
    return out << expr.dim();
  case ExprOp::Axis:
    return out << "i" << expr.axisPosition();
  case ExprOp::Load:
    return out << "b" << indexOf(expr.buffer()) << "[" << join(expr.operands()) << "]";
  case ExprOp::Cast:
    return out << expr.kind() << "(" << expr.operand(0) << ")";
  default:
    return out << names[static_cast<size_t>(expr.op())] << "(" << join(expr.operands()) << ")";
  }
}

} // namespace qc
