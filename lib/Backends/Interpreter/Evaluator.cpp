#include "Evaluator.h"

#include "qc/Kernel/Evaluate.h"

namespace qc {

Evaluator::Evaluator(const Program &program, const Memory &memory, const Exprs &roots,
                     int axisCount, int64_t width)
    : program_(program), memory_(memory), axisCount_(axisCount), width_(width),
      lanes_((axisCount + 1) * width) {
  forEachNode(roots, [&](const Expr &node) {
    if (node.op() == ExprOp::Axis || node.op() == ExprOp::Accumulator) {
      slots_[node] = node.op() == ExprOp::Axis ? node.axisPosition() : axisCount;
      return;
    }
    slots_[node] = lanes_.size() / width;
    bool isSize = node.op() == ExprOp::Size;
    lanes_.insert(lanes_.end(), width,
                  isSize ? Scalar{.integer = node.dim().bind(memory.sizes).value()} : node.value());
    if (!node.isConstant() && !isSize)
      steps_.push_back(node);
  });
}

std::array<int64_t, Evaluator::maxPoints> Evaluator::offsets(BufferId buffer, const Exprs &index,
                                                             int64_t pointCount) const {
  std::array<int64_t, maxPoints> result{};
  for (size_t dim = 0; dim < index.size(); ++dim) {
    std::span<const Scalar> positions = valueOf(index[dim]);
    int64_t stride = program_.buffer(buffer).layout.strides[dim].bind(memory_.sizes).value();
    for (int64_t point = 0; point < pointCount; ++point)
      result[point] += positions[point].integer * stride;
  }
  return result;
}

void Evaluator::evaluate(int64_t pointCount) {
  for (const Expr &node : steps_) {
    Lanes results = lanesAt(slots_.at(node)).first(pointCount);
    const Exprs &operands = node.operands();
    if (node.op() != ExprOp::Load) {
      auto lanesOf = [&](size_t i) {
        return valueOf(operands[std::min(i, operands.size() - 1)]).data();
      };
      evaluateLanes(node.op(), node.kind(), operands.back().kind(),
                    {lanesOf(0), lanesOf(1), lanesOf(2)}, results);
      continue;
    }
    auto where = offsets(node.buffer(), operands, pointCount);
    visitExprKind(node.kind(), [&]<typename T>(T) {
      // Any byte but zero is true, as it is to NumPy.
      using Raw = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
      const auto *elements = reinterpret_cast<const Raw *>(memory_.data[indexOf(node.buffer())]);
      for (int64_t point = 0; point < pointCount; ++point)
        results[point] = toScalar<T>(elements[where[point]]);
    });
  }
}

void Evaluator::store(const Store &store, int64_t pointCount) const {
  auto where = offsets(store.buffer, store.index, pointCount);
  std::span<const Scalar> values = valueOf(store.value);
  visitExprKind(store.value.kind(), [&]<typename T>(T) {
    auto *elements = reinterpret_cast<T *>(memory_.data[indexOf(store.buffer)]);
    for (int64_t point = 0; point < pointCount; ++point)
      elements[where[point]] = fromScalar<T>(values[point]);
  });
}

} // namespace qc
