#include "Variants.h"

#include "CPU/Compile.h"
#include "CPU/MachineCode.h"
#include "Records.h"

#include <future>

namespace qc::cpu {
namespace {

using Architecture = Platform::Architecture;

/// Those that a library cannot do without come first.
Result<std::vector<Target>> usualTargets(const Platform &platform) {
  Target basic = QC_TRY(Target::on(platform));
  auto named = [&](const char *name) { return Target::on(platform, name); };
  if (platform.architecture == Architecture::X86) {
    // Processors without AVX2 are too rare to get packed weights of their own.
    Target avx2 = QC_TRY(named("znver3"));
    return std::vector{avx2, avx2.emulatedOn(basic).withSmallCode(), QC_TRY(named("alderlake")),
                       QC_TRY(named("icelake-server"))};
  }
  if (platform.architecture == Architecture::AArch64)
    return std::vector{basic, QC_TRY(named("cortex-a76")), QC_TRY(named("neoverse-n2"))};
  return std::vector{basic};
}

Result<std::vector<Target>> namedTargets(const Platform &platform,
                                         const std::vector<std::string> &names) {
  std::vector<Target> targets;
  for (const std::string &name : names) {
    Target target = QC_TRY(Target::on(platform, name));
    if (std::ranges::count(targets, target.requiredFeatures(), &Target::requiredFeatures) == 0)
      targets.push_back(target);
  }
  if (names.size() > 1 && platform.system == Platform::System::None)
    return invalidInput("a model for Cortex-M cannot choose at load, so it takes one processor");
  return targets;
}

/// Afterwards the table is the module's only symbol that other objects see.
void addStepTable(llvm::Module &module, const std::vector<Step> &steps, const std::string &symbol) {
  RecordBuilder records(module);
  records.hideDefinitions();
  std::vector<Constant *> rows;
  rows.reserve(steps.size());
  for (const Step &step : steps)
    rows.push_back(records.record(
        {records.function(step.run), records.getInt64(step.tileCount),
         records.getInt64(step.leastSharedTiles), records.function(step.evaluate),
         records.getInt64(step.action), records.getInt64(step.jumpTarget),
         step.action == QcFailIf ? records.text(step.failure.message) : records.null()}));
  llvm::GlobalVariable *table = records.global(records.record(rows));
  table->setName(symbol);
  table->setLinkage(llvm::GlobalValue::ExternalLinkage);
  table->setVisibility(llvm::GlobalValue::HiddenVisibility);
}

struct OwnModule {
  llvm::LLVMContext context;
  llvm::Module module{"steps", context};
};

} // namespace

Result<Contents> compileVariants(const Graph &graph, const LibraryOptions &options,
                                 const Platform &platform) {
  std::vector<Target> targets =
      QC_TRY(options.cpus.empty() ? usualTargets(platform) : namedTargets(platform, options.cpus));
  ScheduledProgram scheduled = QC_TRY(scheduleGraph(graph, {.states = options.states}));
  Contents contents{Signature(scheduled.program), scheduled.program.sizes, scheduled.memory.size};
  // Weights are packed in turn, so that their places do not vary. Code is generated meanwhile.
  std::vector<std::future<Result<std::string>>> objects;
  auto when =
      options.threads == 1 ? std::launch::deferred : std::launch::async | std::launch::deferred;
  for (const Target &target : targets) {
    QC_TRY(reportProgress(options.progress, "packing weights", std::ssize(objects),
                          std::ssize(targets)));
    auto own = std::make_unique<OwnModule>();
    CompiledSteps compiled = emitSteps(scheduled, target, own->module, contents.constants);
    // A large model does without the faster variants for which there is no room.
    if (compiled.constants.size() > maxLibraryBytes && options.cpus.empty() && !objects.empty())
      break;
    contents.constants = std::move(compiled.constants);
    contents.constants.sharePresentPieces();
    std::string symbol = concat(options.name, "_steps.", objects.size());
    addStepTable(own->module, compiled.steps, symbol);
    contents.variants.push_back(
        {target, symbol, std::ssize(compiled.steps), compiled.scratchBytes});
    objects.push_back(std::async(when, [own = std::move(own), &target]() mutable {
      std::unique_ptr<OwnModule> held = std::move(own);
      return generateCode(held->module, target, CodeFormat::Object);
    }));
  }
  for (size_t i = 0; i < objects.size(); ++i) {
    QC_TRY(reportProgress(options.progress, "generating code", static_cast<int64_t>(i),
                          std::ssize(objects)));
    contents.variants[i].object = QC_TRY(objects[i].get());
  }
  std::ranges::sort(contents.variants, std::greater(),
                    [](const Variant &variant) { return variant.target.featureCount(); });
  return contents;
}

} // namespace qc::cpu
