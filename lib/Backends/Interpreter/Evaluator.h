// Evaluates expressions at many points at once, which keeps the cost of dispatch small.
#pragma once

#include "qc/Kernel/Program.h"

#include <unordered_map>

namespace qc {

/// A program's buffers and sizes at one moment of a run.
struct Memory {
  std::vector<std::byte *> data; ///< By buffer. All are row-major.
  DimBindings sizes;

  /// A size that its formula takes below zero is empty.
  Extents extents(const Shape &shape) const {
    Extents extents = extentsOf(bindShape(shape, sizes));
    for (int64_t &extent : extents)
      extent = std::max<int64_t>(extent, 0);
    return extents;
  }
};

class Evaluator {
public:
  static constexpr int64_t maxPoints = 256;
  using Lanes = std::span<Scalar>;

  /// It serves up to `width` points at once, which is at most maxPoints.
  Evaluator(const Program &program, const Memory &memory, const Exprs &roots, int axisCount,
            int64_t width);

  /// The caller sets these before each evaluate().
  Lanes axis(int position) { return lanesAt(position); }
  Lanes accumulator() { return lanesAt(axisCount_); }

  void evaluate(int64_t pointCount);
  std::span<const Scalar> valueOf(const Expr &node) const {
    return std::span(lanes_).subspan(slots_.at(node) * width_, width_);
  }
  /// Carries out a store whose expressions are among the roots.
  void store(const Store &store, int64_t pointCount) const;

private:
  Lanes lanesAt(size_t slot) { return Lanes(lanes_).subspan(slot * width_, width_); }
  std::array<int64_t, maxPoints> offsets(BufferId buffer, const Exprs &index,
                                         int64_t pointCount) const;

  const Program &program_;
  const Memory &memory_;
  int axisCount_;
  int64_t width_;
  Exprs steps_;
  std::unordered_map<Expr, size_t> slots_;
  std::vector<Scalar> lanes_; // By slot, then point.
};

} // namespace qc
