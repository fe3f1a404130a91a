// The backends by name.
#include "qc/Backends/CPU.h"
#include "qc/Backends/Interpreter.h"
#include "qc/Backends/Vulkan.h"

#include "SwitchedOff/SwitchedOff.h"

#include <mutex>

namespace qc {
namespace {

struct Registry {
  std::mutex mutex;
  /// Null for one that is switched off.
  std::map<std::string, std::shared_ptr<const Backend>> backends = {
      {"cpu", makeCpuBackend()},
      {"interpreter", QC_BACKEND_INTERPRETER ? makeInterpreter() : nullptr},
      {"vulkan", makeVulkanBackend()}};
};

Registry &registry() {
  static Registry instance;
  return instance;
}

/// Null if it is switched off.
Result<std::shared_ptr<const Backend>> lookUp(const std::string &name) {
  std::unique_lock lock(registry().mutex);
  if (registry().backends.contains(name))
    return registry().backends.at(name);
  lock.unlock();
  return invalidInput("there is no backend ", quote(name), "; there are ", join(backendNames()));
}

} // namespace

std::string defaultBackend() {
  static const std::string name = [] {
    for (const char *candidate : builtInBackends)
      if (findBackend(candidate))
        return candidate;
    return builtInBackends.front();
  }();
  return name;
}

Status registerBackend(const std::string &name, std::shared_ptr<const Backend> backend) {
  std::lock_guard lock(registry().mutex);
  if (!backend)
    return invalidInput("the backend ", quote(name), " is null");
  if (!registry().backends.emplace(name, std::move(backend)).second)
    return invalidInput("there is a backend named ", quote(name), " already");
  return {};
}

Result<std::shared_ptr<const Backend>> findBackend(const std::string &name) {
  if (std::shared_ptr<const Backend> backend = QC_TRY(lookUp(name)))
    return backend;
  return switchedOff(name);
}

Result<std::shared_ptr<const Backend>> findTargetBackend(const std::string &name) {
  // The built-in backends all support every node, so the interpreter can answer for any of them.
  std::shared_ptr<const Backend> backend = QC_TRY(lookUp(name));
  return backend ? backend : makeInterpreter();
}

std::vector<std::string> backendNames() {
  std::lock_guard lock(registry().mutex);
  std::vector<std::string> names;
  for (const auto &[name, backend] : registry().backends)
    if (backend)
      names.push_back(name);
  return names;
}

} // namespace qc
