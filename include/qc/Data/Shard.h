// One of the parts into which samples are divided, to spread them over several processes.
#pragma once

#include <cstdint>

namespace qc {

struct Shard {
  int64_t index = 1; ///< From 1 to count.
  int64_t count = 1;

  bool isValid() const { return index >= 1 && index <= count; }
  bool operator==(const Shard &) const = default;
};

} // namespace qc
