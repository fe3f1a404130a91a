// Where each buffer lies: in the arena, among the constants, or in memory that the host sees.
#pragma once

#include "qc/Kernel/ConstantPool.h"
#include "qc/Kernel/Passes.h"

namespace qc::vulkan {

class Placement {
public:
  enum Region { Arena, Constants, Staging };

  struct Place {
    Region region;
    int64_t offset;
    int64_t bytes;
  };

  /// The inputs and outputs follow the temporaries in the arena.
  Placement(Program &program, const MemoryPlan &memory);

  /// A constant gets its place when it is first asked for, in its own layout.
  Place placeOf(BufferId id);
  /// Room that a kernel has to itself while it runs.
  BufferId addScratch(ElemKind kind, int64_t count);
  /// Two words in the staging memory.
  BufferId addAnswer();
  int64_t addStaging(int64_t bytes);

  int64_t arenaBytes() const { return scratchOffset_ + scratchBytes_; }
  int64_t stagingBytes() const { return stagingBytes_; }
  ConstantPool &constants() { return constants_; }

private:
  Program &program_;
  const MemoryPlan &memory_;
  std::map<BufferId, Place> places_;
  ConstantPool constants_;
  int64_t scratchOffset_;
  int64_t scratchBytes_ = 0;
  int64_t stagingBytes_ = 0;
};

/// With its dimensions at their largest, and rounded up to the alignment of buffers.
int64_t roomOf(const Buffer &buffer);

} // namespace qc::vulkan
