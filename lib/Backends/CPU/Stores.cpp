#include "Stores.h"

#include <bit>

namespace qc::cpu {

bool isLongChain(const std::vector<Store> &stores) {
  constexpr int longChain = 15;
  return std::ranges::any_of(stores,
                             [](const Store &store) { return store.value.depth() >= longChain; });
}

std::vector<LinearIndex> accessesOf(const Program &program, const Kernel &kernel) {
  std::vector<LinearIndex> offsets;
  offsets.reserve(kernel.stores.size());
  for (const Store &store : kernel.stores)
    offsets.push_back(program.buffer(store.buffer).layout.offsetOf(store.index));
  forEachNode(kernel.expressions(), [&](const Expr &node) {
    if (node.op() == ExprOp::Load)
      offsets.push_back(program.buffer(node.buffer()).layout.offsetOf(node.operands()));
  });
  return offsets;
}

bool isContiguous(const Program &program, const Kernel &kernel, int axis) {
  return std::ranges::all_of(accessesOf(program, kernel), [&](const LinearIndex &offset) {
    return offset.strideAlong(axis) == 0 || offset.strideAlong(axis) == 1;
  });
}

// AVX2 cannot convert to int64, but beside 1.5 * 2^52 a float64's last bit is worth 1.
std::vector<Store> withFloat64Sum(std::vector<Store> stores) {
  constexpr double rounder = 0x1.8p52;
  Expr sum;
  Expr integer;
  for (Store &store : stores)
    store.value = rebuild(store.value, [&](const Expr &node) {
      if (node.op() == ExprOp::Accumulator) {
        sum = Expr::accumulator(ElemKind::Float64, node.range());
        return integer = node.kind() == ElemKind::Int32
                             ? cast(ElemKind::Int32, sum)
                             : bitcast(ElemKind::Int64, sum + rounder) -
                                   Expr::index(std::bit_cast<int64_t>(rounder));
      }
      bool converts =
          node.op() == ExprOp::Cast && isFloat(node.kind()) && node.operand(0) == integer;
      return converts ? cast(node.kind(), sum) : node;
    });
  return stores;
}

std::optional<Expr> takeBias(std::vector<Store> &stores,
                             const std::function<bool(const Expr &)> &accepts) {
  Exprs readers;
  forEachNode(Kernel{.stores = stores}.expressions(), [&](const Expr &node) {
    if (std::ranges::count(node.operands(), ExprOp::Accumulator, &Expr::op) != 0)
      readers.push_back(node);
  });
  auto isBare = [](const Store &store) { return store.value.op() == ExprOp::Accumulator; };
  if (readers.size() != 1 || readers[0].op() != ExprOp::Add || std::ranges::any_of(stores, isBare))
    return std::nullopt;
  const Expr &bias = readers[0].operand(1);
  if (bias.usesAccumulator() || bias.kind() != ElemKind::Int32 || !accepts(bias))
    return std::nullopt;
  for (Store &store : stores)
    store.value = rebuild(store.value, [&](const Expr &node) {
      return node == readers[0] ? Expr::accumulator(ElemKind::Int32, node.range()) : node;
    });
  return bias;
}

double instructionCount(const Exprs &roots) {
  double count = 1;
  forEachNode(roots, [&](const Expr &node) {
    count += !node.operands().empty() && node.kind() != ElemKind::Int64;
  });
  return count;
}

} // namespace qc::cpu
