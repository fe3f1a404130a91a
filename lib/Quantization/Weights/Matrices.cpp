#include "Weights/Matrices.h"

#include "Parallel.h"
#include "Vectorized.h"
#include "qc/Support/Arithmetic.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace qc {
namespace {

/// Twelve sums of eight lanes, which leaves four of AVX2's registers for operands.
constexpr int64_t tileRows = 6;
constexpr int64_t tileColumns = 16;
constexpr int64_t depthStep = 256;

using Lanes = float __attribute__((vector_size(32)));
using Tile = std::array<float, tileRows * tileColumns>;

QC_VECTORIZED void multiplyTile(const float *a, const float *b, int64_t depth, Tile &tile) {
  std::array<Lanes, 2 * tileRows> sums{};
  for (int64_t k = 0; k < depth; ++k, a += tileRows, b += tileColumns) {
    std::array<Lanes, 2> halves;
    std::memcpy(halves.data(), b, sizeof(halves));
#pragma GCC unroll 6
    for (int64_t i = 0; i < tileRows; ++i) {
      sums[2 * i] += a[i] * halves[0];
      sums[2 * i + 1] += a[i] * halves[1];
    }
  }
  std::memcpy(tile.data(), sums.data(), sizeof(tile));
}

/// Copies `count` lines of `depth` elements so that the lines' elements alternate.
template <int64_t Width>
void pack(float *panel, MatrixView lines, int64_t count, int64_t depth) {
  for (int64_t k = 0; k < depth; ++k, panel += Width) {
    const float *first = lines.data + k * lines.columnStride;
    if (count == Width && lines.rowStride == 1)
      std::memcpy(panel, first, Width * sizeof(float));
    else
      for (int64_t i = 0; i < Width; ++i)
        panel[i] = i < count ? first[i * lines.rowStride] : 0;
  }
}

QC_VECTORIZED void addTile(float *__restrict sums, int64_t stride, const Tile &tile, int64_t rows,
                           int64_t columns) {
  auto add = [&](int64_t count) {
    for (int64_t i = 0; i < rows; ++i)
      for (int64_t j = 0; j < count; ++j)
        sums[i * stride + j] += tile[i * tileColumns + j];
  };
  // A count that is known to the compiler makes whole vectors.
  if (columns == tileColumns)
    add(tileColumns);
  else
    add(columns);
}

QC_VECTORIZED void addScaled(float *target, float factor, const float *source, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    target[i] += factor * source[i];
}

} // namespace

void addProduct(float *sums, int64_t sumsStride, MatrixView a, MatrixView b, ProductShape shape) {
  std::vector<float> left(roundUp(shape.rows, tileRows) * std::min(depthStep, shape.depth));
  alignas(64) std::array<float, depthStep * tileColumns> right;
  Tile tile;
  for (int64_t k = 0; k < shape.depth; k += depthStep) {
    int64_t depth = std::min(depthStep, shape.depth - k);
    for (int64_t i = 0; i < shape.rows; i += tileRows)
      pack<tileRows>(&left[i * depth],
                     {a.data + i * a.rowStride + k * a.columnStride, a.rowStride, a.columnStride},
                     std::min(tileRows, shape.rows - i), depth);
    for (int64_t j = 0; j < shape.columns; j += tileColumns) {
      int64_t columns = std::min(tileColumns, shape.columns - j);
      pack<tileColumns>(right.data(), {b.data + k * b.rowStride + j, 1, b.rowStride}, columns,
                        depth);
      for (int64_t i = 0; i < shape.rows; i += tileRows) {
        multiplyTile(&left[i * depth], right.data(), depth, tile);
        addTile(sums + i * sumsStride + j, sumsStride, tile, std::min(tileRows, shape.rows - i),
                columns);
      }
    }
  }
}

void addMultiple(float *target, float factor, const float *source, int64_t count) {
  addScaled(target, factor, source, count);
}

LowerTriangle::LowerTriangle(int64_t size) : size_(size) {
  for (int64_t first = 0; first < size; first += stripHeight)
    strips_.emplace_back(std::min(stripHeight, size - first) * strideAt(first));
}

int64_t LowerTriangle::strideAt(int64_t row) const {
  return std::min(roundUp(row + 1, stripHeight), size_);
}

float *LowerTriangle::row(int64_t index) {
  return &strips_[index / stripHeight][index % stripHeight * strideAt(index)];
}

void LowerTriangle::addGram(MatrixView rows, int64_t count, int threads) {
  // The widest strips go first, so that the threads end together.
  forEachInParallel(std::ssize(strips_), threads, [&](int64_t fromEnd) {
    int64_t first = (std::ssize(strips_) - 1 - fromEnd) * stripHeight;
    int64_t width = strideAt(first);
    addProduct(row(first), width, {rows.data + first, 1, rows.rowStride}, rows,
               {width - first, width, count});
  });
}

/// Leaves each row of M multiplied by its pivot.
void LowerTriangle::factorStrip(int64_t first, int64_t end, float leastPivot) {
  for (int64_t i = end - 1; i >= first; --i) {
    float *eliminated = row(i);
    eliminated[i] = std::max(leastPivot, eliminated[i]);
    for (int64_t j = first; j < i; ++j)
      addMultiple(row(j), -eliminated[j] / eliminated[i], eliminated, j + 1);
  }
}

void LowerTriangle::factor(float leastPivot, int threads) {
  for (int64_t strip = std::ssize(strips_) - 1; strip >= 0; --strip) {
    int64_t first = strip * stripHeight;
    int64_t end = strideAt(first);
    factorStrip(first, end, leastPivot);
    std::vector<float> negated = strips_[strip];
    for (float &entry : negated)
      entry = -entry;
    for (int64_t i = first; i < end; ++i)
      for (float *entries = row(i), *entry = entries; entry < entries + i; ++entry)
        *entry /= entries[i];
    forEachInParallel(strip, threads, [&](int64_t fromEnd) {
      int64_t above = (strip - 1 - fromEnd) * stripHeight;
      addProduct(row(above), strideAt(above), {row(first) + above, 1, end}, {negated.data(), end},
                 {stripHeight, strideAt(above), end - first});
    });
  }
}

} // namespace qc
