#include "Survey.h"

#include <stdio.h>
#include <string.h>

namespace qc::vulkan {
namespace {

/// Calls one of Vulkan's listing functions, and says whether an entry is wanted.
template <typename T, typename Lister, typename Test>
bool hasEntry(Lister list, T blank, Test isWanted) {
  uint32_t count = 0;
  list(&count, nullptr);
  Failure ignored;
  T *entries = allocate<T>(count, ignored);
  if (!entries)
    return false;
  for (uint32_t i = 0; i < count; ++i)
    entries[i] = blank;
  list(&count, entries);
  bool isFound = false;
  for (uint32_t i = 0; i < count && !isFound; ++i)
    isFound = isWanted(entries[i], i);
  free(entries);
  return isFound;
}

bool hasExtension(const Api &api, VkPhysicalDevice device, const char *name) {
  return hasEntry(
      [&](uint32_t *count, VkExtensionProperties *entries) {
        api.vkEnumerateDeviceExtensionProperties(device, nullptr, count, entries);
      },
      VkExtensionProperties{},
      [&](const auto &entry, uint32_t) { return strcmp(entry.extensionName, name) == 0; });
}

bool hasByteMatrices(const Api &api, VkPhysicalDevice device) {
  if (!hasExtension(api, device, VK_NV_COOPERATIVE_MATRIX_EXTENSION_NAME))
    return false;
  return hasEntry(
      [&](uint32_t *count, VkCooperativeMatrixPropertiesNV *entries) {
        api.vkGetPhysicalDeviceCooperativeMatrixPropertiesNV(device, count, entries);
      },
      VkCooperativeMatrixPropertiesNV{VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_NV},
      [](const auto &form, uint32_t) {
        return form.MSize == 16 && form.NSize == 16 && form.KSize == 32 &&
               form.AType == VK_COMPONENT_TYPE_SINT8_NV && form.BType == form.AType &&
               form.CType == VK_COMPONENT_TYPE_SINT32_NV && form.DType == form.CType &&
               form.scope == VK_SCOPE_SUBGROUP_NV;
      });
}

bool findQueue(const Api &api, Survey &survey) {
  return hasEntry(
      [&](uint32_t *count, VkQueueFamilyProperties *entries) {
        api.vkGetPhysicalDeviceQueueFamilyProperties(survey.handle, count, entries);
      },
      VkQueueFamilyProperties{},
      [&](const auto &family, uint32_t position) {
        survey.queueFamily = position;
        survey.timestampBits = family.timestampValidBits;
        return (family.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0;
      });
}

/// For a device of Vulkan 1.2 or later.
void surveyFeatures(const Api &api, Survey &survey) {
  survey.floatControls = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceVulkan11Properties general{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, &survey.floatControls};
  VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &general};
  api.vkGetPhysicalDeviceProperties2(survey.handle, &properties);
  survey.largestAllocation = general.maxMemoryAllocationSize < INT64_MAX
                                 ? static_cast<int64_t>(general.maxMemoryAllocationSize)
                                 : INT64_MAX;

  VkPhysicalDeviceShaderIntegerDotProductFeatures dots{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES};
  VkPhysicalDeviceVulkan12Features newer{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  if (hasExtension(api, survey.handle, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME))
    newer.pNext = &dots;
  VkPhysicalDeviceVulkan11Features older{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
                                         &newer};
  VkPhysicalDeviceFeatures2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &older};
  api.vkGetPhysicalDeviceFeatures2(survey.handle, &core);

  survey.traits.lacks = !newer.bufferDeviceAddress        ? "buffer device addresses"
                        : !newer.storageBuffer8BitAccess  ? "8-bit storage"
                        : !older.storageBuffer16BitAccess ? "16-bit storage"
                        : !findQueue(api, survey)         ? "a compute queue"
                                                          : nullptr;
  uint32_t &features = survey.traits.abilities.features;
  auto note = [&](Feature feature, bool isPresent) { features |= isPresent ? feature : 0; };
  note(HasInt64, core.features.shaderInt64);
  note(HasFloat64, core.features.shaderFloat64);
  note(HasDotProducts, dots.shaderIntegerDotProduct);
  note(HasMatrices, newer.vulkanMemoryModel && newer.vulkanMemoryModelDeviceScope &&
                        newer.shaderInt8 && general.subgroupSize == 32 &&
                        hasByteMatrices(api, survey.handle));
  note(KeepsDenormals, survey.floatControls.shaderDenormPreserveFloat32 &&
                           survey.floatControls.denormBehaviorIndependence !=
                               VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE);
  note(IsProcessor, survey.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU);
}

Survey surveyOf(const Api &api, VkPhysicalDevice handle) {
  Survey survey{handle};
  api.vkGetPhysicalDeviceProperties(handle, &survey.properties);
  DeviceTraits &traits = survey.traits;
  snprintf(traits.name, sizeof(traits.name), "%s", survey.properties.deviceName);
  VkPhysicalDeviceType type = survey.properties.deviceType;
  traits.speedRank = type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 2
                     : type == VK_PHYSICAL_DEVICE_TYPE_CPU        ? 0
                                                                  : 1;
  const VkPhysicalDeviceLimits &limits = survey.properties.limits;
  auto least = [](uint32_t a, uint32_t b) { return static_cast<int32_t>(a < b ? a : b); };
  traits.abilities.sharedBytes = least(limits.maxComputeSharedMemorySize, INT32_MAX);
  traits.abilities.threads =
      least(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]);
  traits.lacks = "Vulkan 1.2";
  if (survey.properties.apiVersion >= VK_API_VERSION_1_2)
    surveyFeatures(api, survey);
  return survey;
}

template <typename Visitor>
bool forEachDevice(const Api &api, Failure &failure, Visitor visit) {
  VkPhysicalDevice handles[DeviceList::capacity];
  uint32_t count = DeviceList::capacity;
  if (!api.succeeded(api.vkEnumeratePhysicalDevices(api.instance, &count, handles),
                     "listing devices", failure))
    return false;
  for (uint32_t position = 0; position < count; ++position)
    visit(position, surveyOf(api, handles[position]));
  return count > 0 || failure.set(QcNoDevice, "there is no Vulkan device: the drivers list none");
}

} // namespace

bool chooseDevice(const Api &api, const char *wanted, Survey &chosen, Failure &failure) {
  char *end = nullptr;
  int64_t number = strtol(wanted, &end, 10);
  // "4090" is part of a name.
  bool isNumber = end != wanted && *end == '\0' && number < DeviceList::capacity;
  auto rankOf = [](const Survey &survey) {
    return survey.traits.lacks ? -1 : survey.traits.speedRank;
  };
  char listed[sizeof(failure.text)] = "";
  chosen.handle = nullptr;
  auto consider = [&](uint32_t position, const Survey &survey) {
    size_t length = strlen(listed);
    snprintf(listed + length, sizeof(listed) - length, "%s%u: %s", position > 0 ? ", " : "",
             position, survey.traits.name);
    bool isNamed =
        isNumber ? number == position : strcasestr(survey.traits.name, wanted) != nullptr;
    if (isNamed && (!chosen.handle || rankOf(survey) > rankOf(chosen)))
      chosen = survey;
  };
  if (!forEachDevice(api, failure, consider))
    return false;
  if (!chosen.handle)
    return failure.set(QcNoDevice, "there is no Vulkan device '%s'; the devices are %s", wanted,
                       listed);
  return !chosen.traits.lacks || failure.set(QcNoDevice, "the Vulkan device '%s' lacks %s",
                                             chosen.traits.name, chosen.traits.lacks);
}

bool listDevices(DeviceList &list, Failure &failure) {
  Api api{};
  list.count = 0;
  bool isListed =
      api.open(failure) && forEachDevice(api, failure, [&](uint32_t, const Survey &survey) {
        list.devices[list.count++] = survey.traits;
      });
  api.close();
  return isListed;
}

Choice::Choice(const char *text) {
  if (const char *setting = getenv("QC_VULKAN_DEVICE"); *text == '\0' && setting)
    text = setting;
  int length = static_cast<int>(strcspn(text, ":"));
  snprintf(device, sizeof(device), "%.*s", length, text);
  snprintf(shaders, sizeof(shaders), "%s", text[length] == ':' ? text + length + 1 : "");
}

bool Choice::allows(const char *plan) const {
  return shaders[0] == '\0' || strcmp(shaders, plan) == 0;
}

} // namespace qc::vulkan
