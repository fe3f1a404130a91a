// Stands in front of the Vulkan loader, and makes the device worse than it is.
//
// FAULT is "FUNCTION CALL RESULT": the function gives that result from its CALL-th call on. If
// MODEST is set, the device has no optional feature and takes three workgroups at a time.
#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static PFN_vkVoidFunction faulty;
static int callsLeft, result;
static PFN_vkGetPhysicalDeviceFeatures2 getFeatures;
static PFN_vkGetPhysicalDeviceProperties getProperties;

// Each function that can fail here takes at most six arguments, all in registers.
static int failLater(size_t a, size_t b, size_t c, size_t d, size_t e, size_t f) {
  if (--callsLeft <= 0)
    return result;
  return ((int (*)(size_t, size_t, size_t, size_t, size_t, size_t))faulty)(a, b, c, d, e, f);
}

static void modestFeatures(VkPhysicalDevice device, VkPhysicalDeviceFeatures2 *features) {
  getFeatures(device, features);
  features->features.shaderInt64 = features->features.shaderFloat64 = VK_FALSE;
  for (VkBaseOutStructure *part = features->pNext; part; part = part->pNext)
    if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES)
      ((VkPhysicalDeviceShaderIntegerDotProductFeatures *)part)->shaderIntegerDotProduct = VK_FALSE;
}

static void modestProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties *properties) {
  getProperties(device, properties);
  properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
  properties->limits.maxComputeWorkGroupCount[0] = 3;
  properties->limits.maxComputeSharedMemorySize = 16384;
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name) {
  void *loader = dlopen(REAL_LOADER, RTLD_NOW);
  PFN_vkVoidFunction real =
      ((PFN_vkGetInstanceProcAddr)dlsym(loader, "vkGetInstanceProcAddr"))(instance, name);
  char wanted[64];
  if (getenv("FAULT") && sscanf(getenv("FAULT"), "%63s %d %d", wanted, &callsLeft, &result) == 3 &&
      strcmp(name, wanted) == 0) {
    faulty = real;
    return (PFN_vkVoidFunction)failLater;
  }
  if (getenv("MODEST") && strcmp(name, "vkGetPhysicalDeviceFeatures2") == 0) {
    getFeatures = (PFN_vkGetPhysicalDeviceFeatures2)real;
    return (PFN_vkVoidFunction)modestFeatures;
  }
  if (getenv("MODEST") && strcmp(name, "vkGetPhysicalDeviceProperties") == 0) {
    getProperties = (PFN_vkGetPhysicalDeviceProperties)real;
    return (PFN_vkVoidFunction)modestProperties;
  }
  return real;
}
