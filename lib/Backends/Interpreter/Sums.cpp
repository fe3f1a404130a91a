#include "Sums.h"

#include "qc/Kernel/Evaluate.h"
#include "qc/Support/Arithmetic.h"

#include <numeric>

namespace qc {
namespace {

/// Reads an operand's factors: all of those that one point of the kernel sums over.
class FactorReader {
public:
  FactorReader(const Program &program, const Memory &memory, const Kernel &kernel,
               const Contraction::Operand &operand)
      : buffer_(program.buffer(operand.buffer)), data_(memory.data[indexOf(operand.buffer)]),
        extents_(memory.extents(buffer_.shape)), strides_(memory.extents(buffer_.layout.strides)),
        offset_(operand.offset), reduced_(memory.extents(kernel.reducedExtents())) {
    for (const Expr &position : operand.index) {
      LinearIndex linear(rebuild(position, [&](const Expr &node) {
        return node.op() == ExprOp::Size ? Expr::size(node.dim().bind(memory.sizes)) : node;
      }));
      starts_.push_back(linear.constant);
      Extents &steps = steps_.emplace_back();
      for (int axis = 0; axis < kernel.rank() + std::ssize(reduced_); ++axis)
        steps.push_back(*linear.strideAlong(axis));
    }
  }

  /// Writes them to out[0], out[spacing] and so on.
  template <typename Sum>
  void read(Extents point, Sum *out, int64_t spacing) const {
    size_t rank = point.size();
    point.resize(rank + reduced_.size());
    std::span<int64_t> outer(point.data() + rank, reduced_.size() - 1);
    do {
      Run run = runFrom(point);
      visitExprKind(buffer_.kind, [&]<typename T>(T) {
        const auto *elements = reinterpret_cast<const T *>(data_);
        for (int64_t i = 0; i < reduced_.back(); ++i, out += spacing)
          *out = i >= run.first && i < run.end
                     ? static_cast<Sum>(elements[run.start + i * run.step]) - offset_
                     : 0;
      });
    } while (nextIndex(outer, reduced_));
  }

private:
  /// The elements along the last axis, of which first..end lie inside the buffer.
  struct Run {
    int64_t start, step, first, end;
  };

  Run runFrom(const Extents &point) const {
    Run run{0, 0, 0, reduced_.back()};
    for (size_t dim = 0; dim < starts_.size(); ++dim) {
      int64_t start =
          std::inner_product(point.begin(), point.end(), steps_[dim].begin(), starts_[dim]);
      int64_t step = steps_[dim].back();
      auto isOutside = [&](int64_t i) {
        return start + i * step < 0 || start + i * step >= extents_[dim];
      };
      while (run.first < run.end && isOutside(run.first))
        ++run.first;
      while (run.first < run.end && isOutside(run.end - 1))
        --run.end;
      run.start += start * strides_[dim];
      run.step += step * strides_[dim];
    }
    return run;
  }

  const Buffer &buffer_;
  std::byte *const &data_; // An input lies elsewhere in each run.
  Extents extents_;
  Extents strides_;
  int32_t offset_;
  Extents reduced_;
  Extents starts_;             // By dimension.
  std::vector<Extents> steps_; // By dimension, then axis.
};

/// Steps `point` along these axes only.
bool advanceAlong(const std::vector<int> &axes, Extents &point, const Extents &extents) {
  return std::any_of(axes.rbegin(), axes.rend(),
                     [&](int axis) { return nextIndex({&point[axis], 1}, {&extents[axis], 1}); });
}

/// Sums products first..end-1 of a row with each column of the matrix.
template <typename Sum>
void multiply(const std::vector<Sum> &row, const std::vector<Sum> &matrix, int64_t first,
              int64_t end, std::vector<Sum> &sums) {
  std::ranges::fill(sums, 0);
  for (int64_t k = first; k < end; ++k)
    for (size_t column = 0; column < sums.size(); ++column)
      sums[column] += row[k] * matrix[k * sums.size() + column];
}

template <typename Sum>
struct Summer {
  Summer(const Program &program, const Memory &memory, const Kernel &kernel)
      : contraction(std::get<Contraction>(kernel.form)),
        inputs(program, memory, kernel, contraction.input),
        weights(program, memory, kernel, contraction.weights), axes(kernel),
        extents(memory.extents(kernel.extents)),
        depth(product(memory.extents(contraction.extents))) {}

  std::vector<Scalar> operator()() const;

  const Contraction &contraction;
  FactorReader inputs, weights;
  ContractionAxes axes;
  Extents extents;
  int64_t depth;
};

template <typename Sum>
std::vector<Scalar> Summer<Sum>::operator()() const {
  Extents strides = denseStrides(extents);
  int64_t columns = axes.column ? extents[*axes.column] : 1;
  int64_t columnStride = axes.column ? strides[*axes.column] : 0;

  std::vector<Scalar> results(product(extents));
  if (depth == 0)
    return results;
  std::vector<Sum> matrix(depth * columns);
  std::vector<Sum> row(depth);
  std::vector<Sum> sums(columns);
  Extents point(extents.size());
  do {
    for (int64_t column = 0; column < columns; ++column) {
      Extents at = point;
      if (axes.column)
        at[*axes.column] = column;
      weights.read(at, &matrix[column], columns);
    }
    do {
      inputs.read(point, row.data(), 1);
      Scalar *out =
          &results[std::inner_product(point.begin(), point.end(), strides.begin(), int64_t{0})];
      const std::optional<Contraction::Blocks> &blocks = contraction.blocks;
      int64_t length = blocks ? blocks->size : depth;
      for (int64_t block = 0, count = ceilDiv(depth, length); block < count; ++block) {
        multiply(row, matrix, block * length, std::min((block + 1) * length, depth), sums);
        for (int64_t column = 0; column < columns; ++column) {
          Scalar &total = out[column * columnStride];
          total = blocks ? toScalar(fromScalar<float>(total) +
                                    static_cast<float>(sums[column]) *
                                        blocks->scales.values<float>()[column * count + block])
                         : toScalar(sums[column]);
        }
      }
    } while (advanceAlong(axes.rows, point, extents));
  } while (advanceAlong(axes.groups, point, extents));
  return results;
}

} // namespace

ContractionSums contractionSums(const Program &program, const Memory &memory,
                                const Kernel &kernel) {
  switch (std::get<Contraction>(kernel.form).sumKind) {
  case ElemKind::Int32:
    return Summer<int32_t>(program, memory, kernel);
  case ElemKind::Int64:
    return Summer<int64_t>(program, memory, kernel);
  default:
    return Summer<float>(program, memory, kernel);
  }
}

} // namespace qc
