// Proves that float32 operations never meet a denormal, so that a device that flushes them to zero
// needs no guard. Dequantized codes are whole multiples of their scale, which settles most.
#pragma once

#include "qc/Kernel/Program.h"

#include <unordered_map>

namespace qc::vulkan {

class Magnitudes {
public:
  explicit Magnitudes(const Program &program) : program_(program) {}

  /// Call it for each kernel in turn, before asking about that kernel's expressions.
  void enter(const Kernel &kernel);
  /// Whether flushing could change the node's result, given that its operands are right.
  bool needsGuard(const Expr &node);

private:
  /// Both hold for every value but zero and NaN.
  struct Bounds {
    double least = 0;
    double grain = 0; ///< Each value is a multiple of a power of two that is no smaller.

    Bounds merged(const Bounds &other) const;
  };

  Bounds boundsOf(const Expr &node);
  Bounds derive(const Expr &node);
  Bounds ofBuffer(BufferId id);
  static Bounds ofTensor(const Tensor &tensor);

  const Program &program_;
  std::map<BufferId, Bounds> buffers_;
  std::unordered_map<Expr, Bounds> known_;
  Bounds accumulator_;
};

} // namespace qc::vulkan
