#include "qc/Tensor/FusedRows.h"

#include "qc/Support/Limits.h"
#include "qc/Support/StandardFloats.h"

#include <cmath>
#include <cstring>

namespace qc {
namespace {

Status checkTable(const Tensor &table, const RowFormat &format, bool isFused) {
  if ((format.bits != 4 && format.bits != 8) || format.columns < 1 ||
      format.columns > limits::maxTensorElements ||
      (format.parameterKind != ElemKind::Float16 && format.parameterKind != ElemKind::Float32))
    return invalidInput("fused rows have columns of 4 or 8 bits, and float16 or float32 scales");
  ElemKind kind = isFused ? ElemKind::UInt8 : ElemKind::Float32;
  int64_t length = isFused ? format.rowBytes() : format.columns;
  if (table.kind() != kind || table.type().rank() != 2 || table.extents()[1] != length)
    return invalidInput("the table is ", table.type(), ", not ", kind, "[rows, ", length, "]");
  return {};
}

float load(const uint8_t *from, ElemKind kind) {
  return visitKind(kind, [&](auto stored) {
    std::memcpy(&stored, from, sizeof stored);
    return static_cast<float>(stored);
  });
}

/// Gives the value as it will be read back.
float store(float value, uint8_t *to, ElemKind kind) {
  auto half = static_cast<Half>(value);
  std::memcpy(to, kind == ElemKind::Float16 ? static_cast<void *>(&half) : &value, sizeOf(kind));
  return load(to, kind);
}

bool encodeRow(std::span<const float> values, const RowFormat &format, uint8_t *row) {
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    return false;
  auto [least, most] = std::ranges::minmax(values);
  auto topCode = static_cast<float>((1 << format.bits) - 1);
  ElemKind kind = format.parameterKind;
  float minimum = store(least, row + format.codeBytes() + sizeOf(kind), kind);
  float scale = store(std::max(most - minimum, 0.0F) / topCode, row + format.codeBytes(), kind);
  if (!std::isfinite(minimum + scale * topCode))
    return false;
  for (size_t i = 0; scale > 0 && i < values.size(); ++i) {
    auto code = static_cast<int>(std::clamp((values[i] - minimum) / scale + 0.5F, 0.0F, topCode));
    row[i * format.bits / 8] |= code << (i * format.bits % 8);
  }
  return true;
}

} // namespace

Result<Tensor> encodeFusedRows(const Tensor &table, const RowFormat &format) {
  QC_TRY(checkTable(table, format, false));
  return guardMemory([&]() -> Result<Tensor> {
    StandardFloats floats;
    int64_t count = table.extents()[0];
    Tensor rows(Type(ElemKind::UInt8, {count, format.rowBytes()}));
    uint8_t *bytes = rows.mutableValues<uint8_t>().data();
    for (int64_t row = 0; row < count; ++row)
      if (!encodeRow(table.values<float>().subspan(row * format.columns, format.columns), format,
                     bytes + row * format.rowBytes()))
        return unsupported("row ", row, " does not have a finite range in ", format.parameterKind);
    return rows;
  });
}

Result<RowParameters> parametersOfFusedRows(const Tensor &rows, const RowFormat &format) {
  QC_TRY(checkTable(rows, format, true));
  int64_t count = rows.extents()[0];
  auto column = [&](int64_t position) {
    Tensor parameters(Type(ElemKind::Float32, {count}));
    int64_t at = format.codeBytes() + position * sizeOf(format.parameterKind);
    for (float &parameter : parameters.mutableValues<float>()) {
      parameter = load(&rows.values<uint8_t>()[at], format.parameterKind);
      at += format.rowBytes();
    }
    return parameters;
  };
  return guardMemory(
      [&]() -> Result<RowParameters> { return RowParameters{column(0), column(1)}; });
}

Result<Tensor> decodeFusedRows(const Tensor &rows, const RowFormat &format) {
  RowParameters parameters = QC_TRY(parametersOfFusedRows(rows, format));
  return guardMemory([&]() -> Result<Tensor> {
    StandardFloats floats;
    Tensor table(Type(ElemKind::Float32, {parameters.scales.size(), format.columns}));
    float *value = table.mutableValues<float>().data();
    for (int64_t row = 0; row < parameters.scales.size(); ++row) {
      const uint8_t *bytes = &rows.values<uint8_t>()[row * format.rowBytes()];
      float scale = parameters.scales.values<float>()[row];
      float minimum = parameters.minimums.values<float>()[row];
      for (int64_t bit = 0; bit < format.columns * format.bits; bit += format.bits) {
        int code = (bytes[bit / 8] >> (bit % 8)) & ((1 << format.bits) - 1);
        float above = static_cast<float>(code) * scale;
        *value++ = above + minimum;
      }
    }
    return table;
  });
}

} // namespace qc
