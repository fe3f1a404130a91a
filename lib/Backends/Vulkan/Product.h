// A contraction as one matrix product for each group, in the terms that both product shaders use.
// It does not depend on the device, so the plans of a library share its packed weights.
#pragma once

#include "qc/Kernel/Program.h"

namespace qc::vulkan {

class Product {
public:
  /// Of the expressions in `stores`. An operand's own line, a row or a column, is its first.
  enum Axis { RowAxis, GroupAxis, ColumnAxis };

  /// Packed weights lie in units of this many bytes along the depth, with the columns side by side.
  static constexpr int64_t unitBytes = 16;

  struct Operand {
    BufferId buffer;
    /// Over the line and the group, at the first term of the sum. Empty for packed weights.
    Exprs index;
    /// For each dimension, how far a step along each axis of the sum moves.
    std::vector<Extents> moves;
    /// The dimensions in which a read may be outside, and so stands for `zero`.
    std::vector<int> checkedDims;
    int32_t zero = 0;

    /// A shader multiplies signed bytes. These many planes of them, less `offset`, are the factor.
    int planes = 1;
    int64_t offset = 0;
  };

  /// Whether a contraction can be one. Any other is better as a reduction, or too long for this.
  static bool serves(const Program &program, const Kernel &kernel);
  /// For a program that has its layouts. Packed weights join its constants.
  Product(Program &program, const Kernel &kernel);

  Dim rows, groups, columns;
  Operand input, weights;
  bool areWeightsPacked;
  ElemKind sumKind;
  /// The axes of the sum but its last, and that one, which is contiguous in memory.
  Extents taps;
  Dim channels;
  /// So many channels can be read at once. Each tap has a multiple of it, and `depth` is their sum.
  int64_t run = 1;
  Dim depth;

  /// Contraction::Blocks::size, or 0, and the scales by column and block.
  int64_t blockSize = 0;
  BufferId blockScales{};
  std::vector<Store> stores;

  bool isFloat() const { return sumKind == ElemKind::Float32; }
  /// Whether what lies between and after the real terms has to be read as zero on both sides.
  bool needsMasks() const { return isFloat() || !areWeightsPacked || weights.offset != 0; }

private:
  Operand describe(const Program &program, const Kernel &kernel,
                   const Contraction::Operand &operand, const Exprs &axes) const;
  void chooseRun(const Program &program);
  void packWeights(Program &program, const Kernel &kernel);
};

} // namespace qc::vulkan
