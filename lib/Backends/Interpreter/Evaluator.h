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
  using Lanes = std::array<Scalar, maxPoints>;

  Evaluator(const Program &program, const Memory &memory, const Exprs &roots, int axisCount);

  /// The caller sets these before each evaluate().
  Lanes &axis(int position) { return lanes_[position]; }
  Lanes &accumulator() { return lanes_[axisCount_]; }

  void evaluate(int64_t pointCount);
  const Lanes &valueOf(const Expr &node) const { return lanes_[slots_.at(node)]; }
  /// Carries out a store whose expressions are among the roots.
  void store(const Store &store, int64_t pointCount) const;

private:
  std::array<int64_t, maxPoints> offsets(BufferId buffer, const Exprs &index,
                                         int64_t pointCount) const;

  const Program &program_;
  const Memory &memory_;
  int axisCount_;
  Exprs steps_;
  std::unordered_map<Expr, size_t> slots_;
  std::vector<Lanes> lanes_;
};

} // namespace qc
