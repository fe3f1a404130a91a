// Runs a graph's image on a device of this machine.
#include "qc/Backends/Vulkan.h"

#include "Compile.h"
#include "qc/Runtime/VulkanLauncher.h"

#include <mutex>

namespace qc {
namespace vulkan {
namespace {

Error errorOf(const Failure &failure) { return systemError(failure.text); }

/// Opening a device takes longer than most models do, so each stays open until it is lost.
class OpenDevices {
public:
  static OpenDevices &all() {
    // Drivers may be gone by the time that static objects are destroyed.
    static auto *devices = new OpenDevices;
    return *devices;
  }

  Result<std::shared_ptr<Device>> open(const std::string &wanted) {
    std::lock_guard lock(mutex_);
    if (!devices_.contains(wanted)) {
      Failure failure;
      Device *device = openDevice(wanted.c_str(), failure);
      if (!device)
        return errorOf(failure);
      devices_[wanted] = {device, closeDevice};
    }
    return devices_[wanted];
  }

  /// After such a failure the next compile opens the device anew.
  Error noteFailure(const std::shared_ptr<Device> &device, const Failure &failure) {
    std::lock_guard lock(mutex_);
    if (failure.status == QcDeviceLost || failure.status == QcDeviceFailure)
      std::erase_if(devices_, [&](const auto &entry) { return entry.second == device; });
    return errorOf(failure);
  }

private:
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Device>> devices_;
};

Result<DeviceClass> classNamed(std::string_view name) {
  const auto *found = std::ranges::find(deviceClasses, name, &DeviceClass::name);
  if (found == deviceClasses.end())
    return invalidInput("there are no shaders called ", quote(name), "; there are ",
                        join(shaderSets()));
  return *found;
}

/// A class that is asked for by name is refused when its plan is loaded.
Result<DeviceClass> classFor(const DeviceTraits &traits, std::string_view name) {
  auto fits = [&](const DeviceClass &each) { return traits.abilities.covers(each.abilities); };
  // The last class is left for a device that fits none.
  DeviceClass chosen = name.empty()
                           ? *std::find_if(deviceClasses.begin(), deviceClasses.end() - 1, fits)
                           : QC_TRY(classNamed(name));
  chosen.abilities.features |= traits.abilities.features & KeepsDenormals;
  return chosen;
}

/// Pipelines and weights on a device, which runs only read.
struct LoadedImage {
  Status load() {
    const Image &image = compiled.image();
    const Plan &wanted = image[image.plans][0];
    const DeviceTraits &traits = traitsOf(*device);
    Failure failure;
    if (!traits.abilities.covers(wanted.needs)) {
      explainMisfit(traits, image, wanted, failure);
      return errorOf(failure);
    }
    std::vector<char> constants(image.constantBytes);
    compiled.constants.moveTo(constants.data());
    plan.reset(loadPlan(*device, image, wanted, constants.data(), failure));
    return plan ? Status() : OpenDevices::all().noteFailure(device, failure);
  }

  std::shared_ptr<Device> device;
  CompiledImage compiled;
  std::unique_ptr<LoadedPlan, void (*)(LoadedPlan *)> plan{nullptr, unloadPlan};
};

class VulkanExecutable : public Executable {
public:
  explicit VulkanExecutable(std::shared_ptr<const LoadedImage> loaded)
      : loaded_(std::move(loaded)), compiled_(loaded_->compiled),
        sizes_(compiled_.sizes.size() + 1) {}

  static Result<std::unique_ptr<Executable>>
  open(const std::shared_ptr<const LoadedImage> &loaded) {
    auto executable = std::make_unique<VulkanExecutable>(loaded);
    Failure failure;
    executable->session_.reset(openSession(*loaded->plan, failure));
    if (!executable->session_)
      return OpenDevices::all().noteFailure(loaded->device, failure);
    return std::unique_ptr<Executable>(std::move(executable));
  }

  std::unique_ptr<Executable> share() const override {
    Result<std::unique_ptr<Executable>> another = open(loaded_);
    return another ? std::move(*another) : nullptr;
  }

  Status run(std::span<const void *const> inputs, std::span<void *const> outputs,
             DimBindings &sizes, const Observer &observer) override {
    observer_ = &observer;
    return runWatched(inputs, outputs, sizes, {.user = this, .shown = observer ? show : nullptr});
  }

  Result<std::vector<KernelTime>> runTimed(std::span<const void *const> inputs,
                                           std::span<void *const> outputs,
                                           DimBindings &sizes) override {
    times_.clear();
    for (const StepNotes &step : compiled_.steps)
      times_.push_back({step.results, step.algorithm});
    QC_TRY(runWatched(inputs, outputs, sizes, {this, countWork, addTime}));
    std::erase_if(times_, [](const KernelTime &time) { return time.algorithm.empty(); });
    return times_;
  }

  Placing placing() const override {
    return {traitsOf(*loaded_->device).name, compiled_.hostNodes};
  }

private:
  Status runWatched(std::span<const void *const> inputs, std::span<void *const> outputs,
                    DimBindings &sizes, const Watcher &watcher) {
    QC_TRY(compiled_.signature.check(inputs.size(), outputs.size(), sizes));
    for (size_t slot = 0; slot < compiled_.signature.givenSizes.size(); ++slot)
      sizes_[slot] = compiled_.sizes[slot].bind(sizes).value();
    Failure failure;
    if (!vulkan::run(*session_, sizes_.data(), inputs.data(), outputs.data(), watcher, failure))
      return failure.status == QcBadInput
                 ? compiled_.steps[failure.step].failure
                 : OpenDevices::all().noteFailure(loaded_->device, failure);
    sizes.merge(bindingsOf(sizes_.data()));
    // The program's own sizes start each run alike, so that its recording serves again.
    std::ranges::fill(sizes_, 0);
    return {};
  }

  DimBindings bindingsOf(const int64_t *sizes) const {
    DimBindings bindings;
    for (const Dim &symbol : compiled_.sizes)
      bindings[symbol.parts().name] = *sizes++;
    return bindings;
  }

  static void show(void *user, int64_t step, const void *bytes, const int64_t *sizes) {
    auto &self = *static_cast<VulkanExecutable *>(user);
    const StepNotes &notes = self.compiled_.steps[step];
    TensorView view{static_cast<const float *>(bytes),
                    capacityOf(bindShape(notes.shape, self.bindingsOf(sizes))), notes.strides};
    if (product(view.extents) > 0)
      (*self.observer_)(notes.observed, view);
  }

  static void countWork(void *user, int64_t step, const int64_t *sizes) {
    auto &self = *static_cast<VulkanExecutable *>(user);
    const Dim &work = self.compiled_.steps[step].multiplyAdds;
    self.times_[step].multiplyAdds +=
        (work.isConstant() ? work : work.bind(self.bindingsOf(sizes))).value();
  }

  static void addTime(void *user, int64_t step, double seconds) {
    static_cast<VulkanExecutable *>(user)->times_[step].seconds += seconds;
  }

  std::shared_ptr<const LoadedImage> loaded_;
  const CompiledImage &compiled_;
  std::vector<int64_t> sizes_; // One more than it needs, so that it has an address.
  std::unique_ptr<Session, void (*)(Session *)> session_{nullptr, closeSession};
  const Observer *observer_ = nullptr;
  std::vector<KernelTime> times_;
};

class VulkanBackend : public Backend {
public:
  Result<std::unique_ptr<Executable>> compile(const Graph &graph,
                                              const CompileOptions &options) const override {
    Choice choice(options.device.c_str());
    std::shared_ptr<Device> device = QC_TRY(OpenDevices::all().open(choice.device));
    DeviceClass chosen = QC_TRY(classFor(traitsOf(*device), choice.shaders));
    auto loaded = std::make_shared<LoadedImage>(
        device, QC_TRY(compileImage(
                    graph, {.isReproducible = options.isReproducible, .observed = options.observed},
                    {&chosen, 1})));
    QC_TRY(loaded->load());
    return VulkanExecutable::open(loaded);
  }
};

} // namespace
} // namespace vulkan

std::shared_ptr<const Backend> makeVulkanBackend() {
  return std::make_shared<vulkan::VulkanBackend>();
}

std::vector<std::string> shaderSets() {
  std::vector<std::string> names;
  names.reserve(vulkan::deviceClasses.size());
  for (const vulkan::DeviceClass &each : vulkan::deviceClasses)
    names.emplace_back(each.name);
  return names;
}

Result<std::vector<VulkanDevice>> listVulkanDevices() {
  vulkan::DeviceList list{};
  if (vulkan::Failure failure; !listDevices(list, failure))
    return vulkan::errorOf(failure);
  std::vector<VulkanDevice> devices;
  for (const vulkan::DeviceTraits &traits : std::span(list.devices, list.count))
    devices.push_back(
        traits.lacks
            ? VulkanDevice{traits.name, "", traits.lacks}
            : VulkanDevice{traits.name, std::string(QC_TRY(vulkan::classFor(traits, "")).name)});
  return devices;
}

Result<std::vector<VulkanShader>> compileToShaders(const Graph &graph, const std::string &shaders) {
  return guardMemory([&]() -> Result<std::vector<VulkanShader>> {
    vulkan::DeviceClass chosen = QC_TRY(vulkan::classNamed(shaders));
    std::vector<VulkanShader> all;
    QC_TRY(vulkan::compileImage(graph, {}, {&chosen, 1},
                                [&](VulkanShader shader) { all.push_back(std::move(shader)); }));
    return all;
  });
}

} // namespace qc
