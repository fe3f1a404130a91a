// Readies a lowered program for the shader writers: fusion, layouts, packed weights and memory.
#pragma once

#include "Product.h"
#include "RowChains.h"
#include "qc/Kernel/Passes.h"

namespace qc::vulkan {

struct Schedule {
  /// By the position of the kernel. Contractions that are not among them have become reductions.
  std::map<size_t, Product> products;
  std::vector<Dim> multiplyAdds;
  /// By the position of the first kernel.
  std::map<size_t, RowChain> chains;
  MemoryPlan memory;
};

Result<Schedule> scheduleForVulkan(Program &program);

} // namespace qc::vulkan
