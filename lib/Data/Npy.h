// NumPy's .npy format, read a few rows at a time.
#pragma once

#include "qc/Tensor/Tensor.h"

#include <filesystem>

namespace qc {

/// A file, or a member of an archive.
class ByteSource {
public:
  virtual ~ByteSource() = default;
  virtual int64_t size() const = 0;
  /// Fills `bytes`. Going backwards may be slow.
  virtual Status read(int64_t offset, std::span<std::byte> bytes) = 0;
};

Result<std::unique_ptr<ByteSource>> openFileBytes(const std::filesystem::path &path);

class NpyArray {
public:
  static Result<NpyArray> open(std::unique_ptr<ByteSource> source);

  ElemKind kind() const { return header_.kind; }
  const Extents &extents() const { return header_.extents; }

  /// Whole rows from `firstRow` on, as many as fill `shape`. A scalar is one row.
  Result<Tensor> readRows(int64_t firstRow, const Extents &shape);

  struct Header {
    ElemKind kind;
    int64_t elementSize;
    bool isSwapped;
    bool isFortranOrder;
    Extents extents;
    int64_t dataOffset;
  };

private:
  NpyArray(std::unique_ptr<ByteSource> source, Header header);
  Status loadWindow(int64_t firstRow, int64_t rowCount);
  Status readFortranRows(int64_t firstRow, int64_t rowCount, std::byte *out);

  std::unique_ptr<ByteSource> source_;
  Header header_;
  int64_t rowElements_;
  // Fortran order spreads a row over the whole file, so one pass gathers many rows.
  std::unique_ptr<std::byte[]> window_;
  int64_t windowFirstRow_ = 0;
  int64_t windowRowCount_ = 0;
};

std::string serializeNpy(const Tensor &tensor);

} // namespace qc
