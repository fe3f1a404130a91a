// An open device: its queue, its memory, and the commands that go to it.
#pragma once

#include "Survey.h"

#include <pthread.h>

namespace qc::vulkan {

class Device {
public:
  Api api;
  Survey survey;
  VkDevice handle;
  VkPipelineLayout pipelineLayout;
  VkPipelineCache pipelineCache;

  bool open(const char *wanted, Failure &failure);
  void close();
  bool submit(VkCommandBuffer commands, VkFence fence, Failure &failure);

private:
  bool connect(Failure &failure);

  VkQueue queue_;
  pthread_mutex_t queueLock_;
};

struct Memory {
  enum Place { OnDevice, SharedWithHost };

  VkBuffer buffer;
  VkDeviceMemory allocation;
  uint64_t address;
  char *mapped; ///< If it is shared with the host.

  /// `purpose` is for errors.
  bool open(const Device &device, int64_t bytes, Place place, const char *purpose,
            Failure &failure);
  void close(const Device &device) const;
};

/// Command buffers for one thread, and a fence to wait for them.
class Commands {
public:
  static constexpr int count = 8;

  bool open(Device &device, Failure &failure);
  void close() const;

  /// These act on the buffer that begin() names.
  bool begin(int position, Failure &failure);
  VkCommandBuffer present() const { return present_; }
  /// What is recorded after it sees what was written before it, and so does the host.
  void barrier(VkPipelineStageFlags before, VkPipelineStageFlags after) const;
  void copy(const Memory &from, int64_t fromOffset, const Memory &to, int64_t toOffset,
            int64_t bytes) const;
  bool end(Failure &failure) const;

  bool submitAndWait(int position, const char *doing, Failure &failure);

private:
  Device *device_;
  VkCommandPool pool_;
  VkCommandBuffer buffers_[count];
  VkCommandBuffer present_;
  VkFence fence_;
};

inline constexpr VkPipelineStageFlags shaderStage = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
inline constexpr VkPipelineStageFlags copyStage = VK_PIPELINE_STAGE_TRANSFER_BIT;
inline constexpr VkPipelineStageFlags hostStage = VK_PIPELINE_STAGE_HOST_BIT;

} // namespace qc::vulkan
