// The read-only data of a compiled program: packed weights, scales and tables.
#pragma once

#include "qc/Support/Arithmetic.h"
#include "qc/Tensor/Tensor.h"

#include <cstring>

namespace qc {

/// Pieces lie in the order of their first use, so a run reads the pool from start to end.
class ConstantPool {
public:
  static constexpr int64_t alignment = 64;

  /// Returns where the piece starts, in bytes.
  int64_t add(Tensor piece) {
    int64_t offset = size_;
    size_ = roundUp(offset + std::ssize(piece.bytes()), alignment);
    pieces_.emplace_back(offset, std::move(piece));
    return offset;
  }

  int64_t size() const { return size_; }

  /// Lets go of each piece in turn, so that the weights are never held twice. Leaves the gaps
  /// between pieces as they are.
  void moveTo(char *memory) {
    for (auto &[offset, piece] : pieces_) {
      std::memcpy(memory + offset, piece.bytes().data(), piece.bytes().size());
      piece = Tensor();
    }
  }

private:
  std::vector<std::pair<int64_t, Tensor>> pieces_;
  int64_t size_ = 0;
};

} // namespace qc
