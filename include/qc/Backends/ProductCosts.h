// What a product costs on a processor, so that the quantizer can trade fidelity for time.
#pragma once

#include "qc/Graph/Graph.h"

#include <memory>

namespace qc {

/// The widths of a product's operands. Both are 32 for float32.
struct ProductFormat {
  int inputBits = 8;
  int weightBits = 8;
  /// Of 8-bit operands: 1, 2, 4, 8 or 16 if the weights are safe for runs of that many steps, and
  /// otherwise 0.
  ///
  /// A step is four neighbouring input channels, and puts two of them into each of two 16-bit
  /// lanes. A run is safe if in each lane its positive codes sum to at most 128 and its negative
  /// ones to at least -128, once they are divided by a factor that they share. Runs of more than
  /// one step start anew at each position of a convolution's window. Where its channels are no
  /// multiple of four, they start at each stretch of the window that is contiguous in the input,
  /// and steps start at an even weight.
  ///
  /// A depthwise convolution has 1 if each window is safe as a whole: its magnitudes sum to at most
  /// 257, and no two of its codes to more than 128 or less than -128.
  int runLength = 1;

  auto operator<=>(const ProductFormat &) const = default;
};

class ProductCosts {
public:
  /// `cpu` is one of LLVM's processor names, or "native".
  static Result<std::unique_ptr<ProductCosts>> forCpu(const std::string &cpu);

  virtual ~ProductCosts() = default;

  /// A static estimate for a Conv, ConvTranspose, FullyConnected, MatMul or Attention of a float
  /// graph, with the algorithm that the backend would pick. Formats that run alike cost the same.
  virtual double cyclesPerMultiplyAdd(const Graph &graph, const Node &product,
                                      ProductFormat format) const = 0;
};

} // namespace qc
