// Tables whose rows each hold their codes and then their own scale and minimum.
#pragma once

#include "qc/Tensor/Tensor.h"

namespace qc {

/// A value is code * scale + minimum. Of two 4-bit codes, the even column has the low nibble.
struct RowFormat {
  int64_t columns = 0;
  int64_t bits = 8;                           ///< 8 or 4.
  ElemKind parameterKind = ElemKind::Float32; ///< Or Float16.

  int64_t codeBytes() const { return bits == 4 ? (columns + 1) / 2 : columns; }
  int64_t rowBytes() const { return codeBytes() + 2 * sizeOf(parameterKind); }
};

/// Float32 vectors with an element for each row.
struct RowParameters {
  Tensor scales;
  Tensor minimums;
};

/// `table` is float32 [rows, columns], and the result uint8 [rows, rowBytes()]. Fails if a row is
/// not finite, or if its parameters would not be.
Result<Tensor> encodeFusedRows(const Tensor &table, const RowFormat &format);
Result<Tensor> decodeFusedRows(const Tensor &rows, const RowFormat &format);
Result<RowParameters> parametersOfFusedRows(const Tensor &rows, const RowFormat &format);

} // namespace qc
