// A lowered graph: buffers, and the kernels that fill them in order.
#pragma once

#include "qc/Kernel/Kernel.h"
#include "qc/Kernel/Layout.h"
#include "qc/Tensor/Tensor.h"

#include <deque>

namespace qc {

enum class BufferRole {
  Input,
  Output, ///< Never read.
  Constant,
  /// Each element is written once, by kernels that come before any that reads the buffer.
  Temporary,
  /// A temporary that may be written again after it has been read.
  Variable,
  /// Kept from run to run, and only added to: an element is written once, before it is read.
  Cache,
  /// A variable that is kept from run to run.
  State,
};

struct Buffer {
  std::string name;
  BufferRole role;
  ElemKind kind; ///< Float16 is kept as UInt16.
  Shape shape;
  Range range;
  Layout layout;
  std::optional<Tensor> contents; ///< Of a constant.

  bool isInArena() const { return role >= BufferRole::Temporary; }
  bool outlivesRun() const { return role >= BufferRole::Cache; }
  bool isRewritten() const { return role == BufferRole::Variable || role == BufferRole::State; }
};

/// A buffer that is shown to an observer, so that no pass may remove it.
struct Observed {
  size_t position; ///< In the caller's list.
  BufferId buffer;
};

struct Program {
  std::deque<Buffer> buffers;
  std::vector<Kernel> kernels;
  std::vector<BufferId> inputs;
  std::vector<BufferId> outputs;
  std::vector<Observed> observed;
  /// The symbols of the named sizes. The caller sets the first `givenSizeCount` before a run. The
  /// others start at zero, and the program sets them.
  Shape sizes;
  size_t givenSizeCount = 0;
  /// Only an all-float model may round a product and a sum together.
  bool allowsFusedMultiplyAdd = false;

  Buffer &buffer(BufferId id) { return buffers[indexOf(id)]; }
  const Buffer &buffer(BufferId id) const { return buffers[indexOf(id)]; }
  size_t sizeSlot(const Dim &symbol) const {
    return std::ranges::find(sizes, symbol) - sizes.begin();
  }

  /// The buffer is row-major.
  BufferId addBuffer(std::string name, BufferRole role, ElemKind kind, Shape shape);
  BufferId addConstant(std::string name, const Tensor &contents);

  /// A known element of a constant becomes a number.
  Expr load(BufferId id, Exprs index) const;
  /// The same sum in the more general form. The contraction has no blocks.
  Reduction asReduction(const Contraction &contraction) const;
};

/// What a run of a program must be given.
struct Signature {
  size_t inputCount;
  size_t outputCount;
  Shape givenSizes;

  explicit Signature(const Program &program);
  Status check(size_t inputs, size_t outputs, const DimBindings &sizes) const;
};

/// A map that stores `change` of each element of `from` at the same index of `to`.
Kernel copyKernel(const Program &program, BufferId from, BufferId to,
                  const std::function<Expr(const Expr &)> &change = std::identity());

std::ostream &operator<<(std::ostream &out, const Program &program);

} // namespace qc
