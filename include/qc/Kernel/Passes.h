// The steps from a lowered program to one that is ready for code generation, in their order.
#pragma once

#include "qc/Kernel/Program.h"

namespace qc {

struct TileLoop;

/// Moves maps into the epilogue of the kernel before them or the body of the kernel after them, and
/// removes what is then no longer read.
void fuse(Program &program);

/// What a backend's contractions need of their operands.
struct LayoutRules {
  /// Without borders, a contraction checks each read.
  bool hasBorders = true;
  /// Otherwise weights that are not constant may have their columns last.
  bool needsDepthLast = false;
  /// Each innermost run starts at a multiple of this many bytes, or of the power of two that holds
  /// it if that is less.
  int64_t runAlignment = 1;
};

/// Puts innermost in each temporary the dimension that its kernels vectorize along. Afterwards each
/// contraction's input is in the arena with its channels last, and so are weights that are not
/// constant, with their columns or their depth last.
void assignLayouts(Program &program, const LayoutRules &rules = {});

bool hasBorder(const Border &border);

/// The parallel axis along which a map or a reduction is cheapest to vectorize, if any is longer
/// than 1. Stores count only if `withStores`.
std::optional<int> cheapestVectorAxis(const Program &program, const Kernel &kernel,
                                      bool withStores);

/// One arena holds the named sizes, as int64 values at its start, and then the buffers.
struct MemoryPlan {
  static constexpr int64_t alignment = 64;
  /// A kernel may read this many bytes around a buffer in the arena, if it ignores them.
  static constexpr int64_t slack = 512;

  std::vector<int64_t> offsets; ///< In bytes, by buffer.
  int64_t size = 0;
};

/// The scratch buffers of `loops` are not in the arena, and get their place from their loop.
Result<MemoryPlan> planMemory(const Program &program, const std::vector<TileLoop> *loops = nullptr);

/// For each kernel, the observed buffers that it completes.
std::vector<std::vector<Observed>> observedAfterEachKernel(const Program &program);

/// Where each label stands among the kernels.
std::map<int, size_t> labelPositions(const Program &program);

} // namespace qc
