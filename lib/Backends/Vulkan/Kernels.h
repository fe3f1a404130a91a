// The writer of each kernel form's shader.
#pragma once

#include "Shader.h"

namespace qc::vulkan {

class Product;

Launch writeMap(Shader &shader, const Kernel &kernel);
Launch writeSequence(Shader &shader, const Kernel &kernel);
Launch writeReduction(Shader &shader, const Kernel &kernel);
/// Leaves `value` in `answer`, unless it is zero.
Launch writeAnswer(Shader &shader, const Expr &value, BufferId answer);

/// One way to launch a product.
struct ProductChoice {
  std::function<Launch(Shader &)> write;
  /// 1 at the sizes where it is worth taking, and 0 at others.
  Dim isWorthwhile = 1;
};

/// The tilings in shared memory that the product is large enough for at some of its sizes, the
/// largest first. One that is always worth taking ends the list.
std::vector<ProductChoice> tiledChoices(const DeviceClass &device, const Product &product);
Launch writeDirectProduct(Shader &shader, const Product &product);

/// A kernel's points in the order of the memory that they write, `lanes.size()` to an invocation.
/// In a chain, they are those of the workgroup's row.
struct Points {
  Dim count;
  /// For each lane, what stands for each of the kernel's axes. Axis 0 counts the invocations.
  std::vector<Exprs> lanes;

  Points(const Shader &shader, const Kernel &kernel, bool mayJoin);
};

/// The stores of all lanes, each with its own element of `sums` as the accumulator.
std::vector<Store> storesOfLanes(const std::vector<Store> &stores, const std::vector<Exprs> &lanes);

} // namespace qc::vulkan
