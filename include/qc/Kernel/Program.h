// A lowered graph: buffers, and the kernels that fill them in order.
#pragma once

#include "qc/Kernel/Kernel.h"
#include "qc/Kernel/Layout.h"
#include "qc/Tensor/Tensor.h"

#include <deque>

namespace qc {

enum class BufferRole { Input, Output, Constant, Temporary };

/// Each element is written once, by kernels that come before any that reads the buffer. Outputs are
/// never read.
struct Buffer {
  std::string name;
  BufferRole role;
  ElemKind kind;
  Extents extents;
  Range range;
  Layout layout;
  std::optional<Tensor> contents; ///< Of a constant.
};

struct Program {
  std::deque<Buffer> buffers;
  std::vector<Kernel> kernels;
  std::vector<BufferId> inputs;
  std::vector<BufferId> outputs;
  /// Buffers that are shown to an observer, so that no pass may remove them.
  std::vector<BufferId> observed;
  /// Only an all-float model may round a product and a sum together.
  bool allowsFusedMultiplyAdd = false;

  Buffer &buffer(BufferId id) { return buffers[indexOf(id)]; }
  const Buffer &buffer(BufferId id) const { return buffers[indexOf(id)]; }

  /// The buffer is dense and row-major.
  BufferId addBuffer(std::string name, BufferRole role, ElemKind kind, Extents extents);
  BufferId addConstant(std::string name, const Tensor &contents);

  /// A known element of a constant becomes a number.
  Expr load(BufferId id, Exprs index) const;
  /// `outside` wherever the index leaves the buffer.
  Expr loadOr(BufferId id, const Exprs &index, const Expr &outside) const;
  /// The same sum in the more general form.
  Reduction asReduction(const Contraction &contraction) const;
};

/// A map that stores `change` of each element of `from` at the same index of `to`.
Kernel copyKernel(const Program &program, BufferId from, BufferId to,
                  const std::function<Expr(const Expr &)> &change = std::identity());

std::ostream &operator<<(std::ostream &out, const Program &program);

} // namespace qc
