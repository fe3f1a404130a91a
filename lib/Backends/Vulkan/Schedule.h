// Readies a lowered program for the shader writers: fusion, layouts and packed weights.
#pragma once

#include "Product.h"

namespace qc::vulkan {

struct Schedule {
  /// By the position of the kernel. Contractions that are not among them have become reductions.
  std::map<size_t, Product> products;
  std::vector<Dim> multiplyAdds;
};

Schedule scheduleForVulkan(Program &program);

} // namespace qc::vulkan
