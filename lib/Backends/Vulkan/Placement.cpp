#include "Placement.h"

#include "qc/Kernel/WeightMatrix.h"
#include "qc/Runtime/VulkanImage.h"

namespace qc::vulkan {
namespace {

static_assert(MemoryPlan::alignment == bufferAlignment &&
              ConstantPool::alignment == bufferAlignment);

Tensor inItsLayout(const Buffer &constant) {
  Extents extents = extentsOf(constant.shape);
  Extents strides = extentsOf(constant.layout.strides);
  if (strides == denseStrides(extents))
    return *constant.contents;
  int64_t size = sizeOf(constant.kind);
  Tensor laid(Type(constant.kind, {constant.layout.size}));
  std::byte *to = laid.mutableBytes().data();
  const std::byte *from = constant.contents->bytes().data();
  for (int64_t offset : offsetsOver(extents, strides))
    std::memcpy(to + offset * size, std::exchange(from, from + size), size);
  return laid;
}

} // namespace

int64_t roomOf(const Buffer &buffer) {
  constexpr int64_t beyondAnyDevice = int64_t{1} << 48;
  return roundUp(std::min(saturatingMul(buffer.layout.size, sizeOf(buffer.kind)), beyondAnyDevice),
                 bufferAlignment);
}

Placement::Placement(Program &program, const MemoryPlan &memory)
    : program_(program), memory_(memory), scratchOffset_(roundUp(memory.size, bufferAlignment)) {
  for (const std::vector<BufferId> &ports : {program.inputs, program.outputs})
    for (BufferId id : ports) {
      places_[id] = {Arena, scratchOffset_, roomOf(program.buffer(id))};
      scratchOffset_ += places_[id].bytes;
    }
}

Placement::Place Placement::placeOf(BufferId id) {
  if (auto found = places_.find(id); found != places_.end())
    return found->second;
  const Buffer &buffer = program_.buffer(id);
  if (buffer.contents)
    return places_[id] = {Constants, constants_.add(inItsLayout(buffer)), roomOf(buffer)};
  return {Arena, memory_.offsets[indexOf(id)], roomOf(buffer)};
}

BufferId Placement::addScratch(ElemKind kind, int64_t count) {
  BufferId id = program_.addBuffer("partial results", BufferRole::Variable, kind, {count});
  places_[id] = {Arena, scratchOffset_, roomOf(program_.buffer(id))};
  scratchBytes_ = std::max(scratchBytes_, places_[id].bytes);
  return id;
}

BufferId Placement::addAnswer() {
  BufferId id = program_.addBuffer("answer", BufferRole::Output, ElemKind::Int32, {2});
  places_[id] = {Staging, addStaging(sizeof(int64_t)), bufferAlignment};
  return id;
}

int64_t Placement::addStaging(int64_t bytes) {
  return std::exchange(stagingBytes_, stagingBytes_ + roundUp(bytes, bufferAlignment));
}

} // namespace qc::vulkan
