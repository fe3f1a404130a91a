#include "Api.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

namespace qc::vulkan {
namespace {

pid_t startingProcess = 0;

VkBool32 noteComplaint(VkDebugUtilsMessageSeverityFlagBitsEXT, VkDebugUtilsMessageTypeFlagsEXT,
                       const VkDebugUtilsMessengerCallbackDataEXT *message, void *api) {
  Failure &complaint = static_cast<Api *>(api)->complaint;
  if (complaint.status == QcOk)
    complaint.set(QcDeviceFailure, "Vulkan validation: %s", message->pMessage);
  return VK_FALSE;
}

bool watchValidation(Api &api, Failure &failure) {
  VkDebugUtilsMessengerCreateInfoEXT info{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                         VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT |
                     VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
      .pfnUserCallback = noteComplaint,
      .pUserData = &api};
  return api.succeeded(
      api.vkCreateDebugUtilsMessengerEXT(api.instance, &info, nullptr, &api.messenger),
      "starting validation", failure);
}

} // namespace

bool Failure::set(int newStatus, const char *format, ...) {
  status = newStatus;
  va_list values;
  va_start(values, format);
  vsnprintf(text, sizeof(text), format, values);
  va_end(values);
  for (char &letter : text)
    letter = letter > 0 && letter < ' ' ? ' ' : letter;
  return false;
}

bool isForked() {
  pid_t starter = __atomic_load_n(&startingProcess, __ATOMIC_RELAXED);
  return starter != 0 && starter != getpid();
}

bool isUsable(Failure &failure) {
  return !isForked() ||
         failure.set(QcDeviceFailure, "Vulkan cannot be used in the child of a process that has "
                                      "used it; fork before that, or start a new program");
}

bool Api::open(Failure &failure) {
  if (!isUsable(failure))
    return false;
  __atomic_store_n(&startingProcess, getpid(), __ATOMIC_RELAXED);
  // It stays loaded: drivers leave threads and exit handlers behind.
  void *loader = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
  auto find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
      loader ? dlsym(loader, "vkGetInstanceProcAddr") : nullptr);
  if (!find)
    return failure.set(QcNoDevice,
                       "there is no Vulkan device: the loader, libvulkan.so.1, is not installed");

  const char *setting = getenv("QC_VULKAN_VALIDATE");
  bool validates = setting && *setting != '\0' && *setting != '0';
  const char *layer = "VK_LAYER_KHRONOS_validation";
  const char *extension = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;
  VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                .pEngineName = "qc",
                                .apiVersion = VK_API_VERSION_1_2};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                            .pApplicationInfo = &application,
                            .enabledLayerCount = validates,
                            .ppEnabledLayerNames = &layer,
                            .enabledExtensionCount = validates,
                            .ppEnabledExtensionNames = &extension};
  auto create = reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"));
  if (VkResult result = create(&info, nullptr, &instance); result != VK_SUCCESS) {
    instance = nullptr;
    return succeeded(result, "starting", failure);
  }
#define QC_FIND(name) name = reinterpret_cast<PFN_##name>(find(instance, #name));
  QC_VULKAN_FUNCTIONS(QC_FIND)
#undef QC_FIND
  return !validates || watchValidation(*this, failure);
}

void Api::close() {
  if (messenger)
    vkDestroyDebugUtilsMessengerEXT(instance, messenger, nullptr);
  if (instance)
    vkDestroyInstance(instance, nullptr);
}

bool Api::succeeded(VkResult result, const char *doing, Failure &failure) const {
  if (complaint.status != QcOk) {
    failure = complaint;
    return false;
  }
  switch (result) {
  case VK_SUCCESS:
  case VK_INCOMPLETE:
    return true;
  case VK_ERROR_INCOMPATIBLE_DRIVER:
  case VK_ERROR_INITIALIZATION_FAILED:
    return failure.set(QcNoDevice, "there is no Vulkan device: no driver answered while %s", doing);
  case VK_ERROR_LAYER_NOT_PRESENT:
    return failure.set(QcDeviceFailure,
                       "QC_VULKAN_VALIDATE is set, but the validation layer is not installed");
  case VK_ERROR_OUT_OF_HOST_MEMORY:
    return failure.set(QcOutOfMemory, "Vulkan ran out of the host's memory while %s", doing);
  case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    return failure.set(QcOutOfMemory, "the Vulkan device ran out of memory while %s", doing);
  case VK_ERROR_DEVICE_LOST:
    return failure.set(QcDeviceLost, "the Vulkan device was lost while %s", doing);
  default:
    return failure.set(QcDeviceFailure, "Vulkan gave the error %d while %s", result, doing);
  }
}

} // namespace qc::vulkan
