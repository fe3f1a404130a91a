// The linear algebra behind error-compensated rounding. A library's blocking follows the host's
// caches, and with it the rounding of its sums. These sums have one order on every host.
#pragma once

#include <cstdint>
#include <vector>

namespace qc {

struct MatrixView {
  const float *data;
  int64_t rowStride;
  int64_t columnStride = 1;
};

struct ProductShape {
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

/// sums += a * b. The columns of `b` are next to each other.
void addProduct(float *sums, int64_t sumsStride, MatrixView a, MatrixView b, ProductShape shape);

/// target[i] += factor * source[i]
void addMultiple(float *target, float factor, const float *source, int64_t count);

/// A symmetric matrix, of which each row is kept up to the diagonal.
class LowerTriangle {
public:
  /// Rows lie together in strips of this many, each as wide as its last row.
  static constexpr int64_t stripHeight = 96;

  explicit LowerTriangle(int64_t size);

  int64_t size() const { return size_; }
  int64_t strideAt(int64_t row) const;
  float *row(int64_t index);
  const float *row(int64_t index) const { return const_cast<LowerTriangle *>(this)->row(index); }

  /// Adds the transpose of `rows` times `rows`.
  void addGram(MatrixView rows, int64_t count, int threads);

  /// Turns a positive definite H into D on the diagonal and M below it, where H is the transpose of
  /// M times D times M, and M has ones on its diagonal. No entry of D is below `leastPivot`.
  void factor(float leastPivot, int threads);

private:
  void factorStrip(int64_t first, int64_t end, float leastPivot);

  int64_t size_;
  std::vector<std::vector<float>> strips_;
};

} // namespace qc
