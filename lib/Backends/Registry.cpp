#include "qc/Backends/CPU.h"
#include "qc/Backends/Interpreter.h"
#include "qc/Backends/Vulkan.h"

#include <mutex>

namespace qc {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<const Backend>> backends = {
      {"cpu", makeCpuBackend()},
      {"interpreter", makeInterpreter()},
      {"vulkan", makeVulkanBackend()}};
};

Registry &registry() {
  static Registry instance;
  return instance;
}

} // namespace

Status registerBackend(const std::string &name, std::shared_ptr<const Backend> backend) {
  std::lock_guard lock(registry().mutex);
  if (!backend)
    return invalidInput("the backend ", quote(name), " is null");
  if (!registry().backends.emplace(name, std::move(backend)).second)
    return invalidInput("there is a backend named ", quote(name), " already");
  return {};
}

Result<std::shared_ptr<const Backend>> findBackend(const std::string &name) {
  std::vector<std::string> names = backendNames();
  if (std::ranges::count(names, name) == 0)
    return invalidInput("there is no backend ", quote(name), "; there are ", join(names));
  std::lock_guard lock(registry().mutex);
  return registry().backends.at(name);
}

std::vector<std::string> backendNames() {
  std::lock_guard lock(registry().mutex);
  std::vector<std::string> names;
  for (const auto &[name, backend] : registry().backends)
    names.push_back(name);
  return names;
}

} // namespace qc
