// Runs an image on a Vulkan device. Like the rest of the runtime it uses only libc, and it finds
// the Vulkan loader when a device is first asked for.
#pragma once

#include "qc/Runtime/Runtime.h"
#include "qc/Runtime/VulkanImage.h"

namespace qc::vulkan {

/// Filled by a function that returns null or false.
struct Failure {
  int status = QcOk;
  int64_t step = -1; ///< The check that failed, with QcBadInput.
  char text[512] = {};

  /// Returns false.
  [[gnu::format(printf, 3, 4)]] bool set(int newStatus, const char *format, ...);
};

struct DeviceTraits {
  char name[256];
  Abilities abilities;
  /// What it lacks of that which every shader needs, or null.
  const char *lacks;
  int speedRank; ///< Higher for a discrete GPU than for an integrated one or a processor.
};

struct DeviceList {
  static constexpr int capacity = 16;

  DeviceTraits devices[capacity];
  int count;
};

bool listDevices(DeviceList &list, Failure &failure);

/// "DEVICE" or "DEVICE:SHADERS". If that is empty, QC_VULKAN_DEVICE stands in for it.
struct Choice {
  char device[256];
  char shaders[32];

  explicit Choice(const char *text);
  /// Whether a device may take the plan of that name.
  bool allows(const char *plan) const;
};

/// Any number of threads may share a device and its loaded plans.
class Device;
/// `wanted` is a number in the list or a part of a name. If it is empty, the best device serves.
Device *openDevice(const char *wanted, Failure &failure);
void closeDevice(Device *device);
const DeviceTraits &traitsOf(const Device &device);

/// For a plan whose needs the device does not cover.
void explainMisfit(const DeviceTraits &device, const Image &image, const Plan &plan,
                   Failure &failure);

/// Pipelines, and the weights in the device's memory. The image must outlast it; `constants` need
/// not.
struct LoadedPlan;
LoadedPlan *loadPlan(Device &device, const Image &image, const Plan &plan, const char *constants,
                     Failure &failure);
void unloadPlan(LoadedPlan *plan);

/// Each call may be null. `sizes` are those at the step.
struct Watcher {
  void *user;
  void (*launched)(void *user, int64_t step, const int64_t *sizes);
  void (*timed)(void *user, int64_t step, double seconds);
  void (*shown)(void *user, int64_t step, const void *bytes, const int64_t *sizes);
};

/// An arena and its command buffers, for one caller at a time.
class Session;
Session *openSession(const LoadedPlan &plan, Failure &failure);
void closeSession(Session *session);
/// A run that fails leaves `sizes` as they were.
bool run(Session &session, int64_t *sizes, const void *const *inputs, void *const *outputs,
         const Watcher &watcher, Failure &failure);

} // namespace qc::vulkan

/// For a compiled model, whose contexts share one device and one loaded plan.
extern "C" const QcLauncher qcVulkanLauncher;
