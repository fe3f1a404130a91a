// The read-only data of a compiled program: packed weights, scales and tables.
#pragma once

#include "qc/Support/Arithmetic.h"
#include "qc/Tensor/Tensor.h"

#include <cstring>
#include <string_view>
#include <unordered_map>

namespace qc {

/// Pieces lie in the order of their first use, so a run reads the pool from start to end.
class ConstantPool {
public:
  static constexpr int64_t alignment = 64;

  /// Returns where the piece starts, in bytes.
  int64_t add(Tensor piece) {
    if (auto same = shared_.empty() ? shared_.end() : shared_.find(textOf(piece));
        same != shared_.end())
      return same->second;
    int64_t offset = size_;
    size_ = roundUp(offset + std::ssize(piece.bytes()), alignment);
    pieces_.emplace_back(offset, std::move(piece));
    return offset;
  }

  /// From now on, adding a piece that is already here gives its place.
  void sharePresentPieces() {
    for (; sharedCount_ < pieces_.size(); ++sharedCount_)
      shared_.emplace(textOf(pieces_[sharedCount_].second), pieces_[sharedCount_].first);
  }

  int64_t size() const { return size_; }

  /// Lets go of each piece in turn, so that the weights are never held twice. Leaves the gaps
  /// between pieces as they are.
  void moveTo(char *memory) {
    shared_.clear();
    for (auto &[offset, piece] : pieces_) {
      std::memcpy(memory + offset, piece.bytes().data(), piece.bytes().size());
      piece = Tensor();
    }
  }

private:
  static std::string_view textOf(const Tensor &piece) {
    return {reinterpret_cast<const char *>(piece.bytes().data()), piece.bytes().size()};
  }

  std::vector<std::pair<int64_t, Tensor>> pieces_;
  std::unordered_map<std::string_view, int64_t> shared_;
  size_t sharedCount_ = 0;
  int64_t size_ = 0;
};

} // namespace qc
