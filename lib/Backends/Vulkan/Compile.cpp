#include "Compile.h"

#include "Hazards.h"
#include "ImageWriter.h"
#include "Kernels.h"
#include "Schedule.h"
#include "Spirv.h"
#include "qc/Kernel/Edits.h"
#include "qc/Support/StandardFloats.h"

namespace qc::vulkan {
namespace {

/// What the plans of an image share.
struct ImageState {
  const Program &program;
  const Schedule &schedule;
  Placement &placement;
  ImageWriter &image;
  const ShaderListener &listener;
  std::unordered_map<std::string, List<uint32_t>> code; ///< By its GLSL.
  std::vector<std::string> hostNodes;
};

Status checkSize(const Kernel &kernel) {
  // Invocations and their loops count in 32 bits, with room for a last workgroup that is not full.
  constexpr int64_t most = INT32_MAX - 2 * maxTrips;
  const auto *contraction = std::get_if<Contraction>(&kernel.form);
  int64_t terms = product(capacityOf(kernel.reducedExtents()));
  if (product(capacityOf(kernel.extents)) > most || terms > most ||
      (contraction && contraction->blocks && terms > 8 * maxTrips))
    return unsupported("it is larger than the Vulkan backend's limits");
  return {};
}

class PlanWriter {
public:
  PlanWriter(ImageState &shared, const DeviceClass &device)
      : shared_(shared), program_(shared.program), image_(shared.image),
        state_{program_, shared.placement, device, Magnitudes(program_)}, needs_(device.abilities) {
  }

  Result<Plan> write(std::vector<StepNotes> &notes) {
    std::vector<std::vector<Observed>> completed = observedAfterEachKernel(program_);
    for (size_t position = 0; position < program_.kernels.size();) {
      const Kernel &kernel = program_.kernels[position];
      auto chain = shared_.schedule.chains.find(position);
      size_t end = position + 1;
      if (std::holds_alternative<Control>(kernel.form)) {
        QC_TRY(addControl(kernel));
      } else if (chain == shared_.schedule.chains.end()) {
        QC_TRY(addKernel(position).within(quote(kernel.name)));
      } else {
        QC_TRY(addChain(chain->second).within(quote(kernel.name)));
        end = chain->second.loop.end;
      }
      for (; position < end; ++position)
        for (const Observed &observed : completed[position])
          addShow(observed);
    }
    for (Step &step : steps_)
      if (step.action == Step::JumpIf)
        step.target = labels_.at(step.target);
    notes = std::move(notes_);
    return Plan{image_.add(state_.device.name),
                needs_,
                image_.add(shaders_),
                image_.add(steps_),
                shared_.placement.arenaBytes(),
                image_.add(firstUsers_[HasInt64]),
                image_.add(firstUsers_[HasFloat64])};
  }

private:
  void add(const Step &step, StepNotes notes = {}) {
    steps_.push_back(step);
    notes_.push_back(std::move(notes));
  }

  Launch writeKernel(Shader &shader, size_t position) const {
    const Kernel &kernel = program_.kernels[position];
    if (std::holds_alternative<Map>(kernel.form))
      return writeMap(shader, kernel);
    if (std::holds_alternative<Reduction>(kernel.form))
      return writeReduction(shader, kernel);
    return writeSequence(shader, kernel);
  }

  /// Of several choices, the first that is worthwhile at a run's sizes gets the workgroups.
  Status addProduct(size_t position) {
    const Product &product = shared_.schedule.products.at(position);
    std::vector<ProductChoice> choices = tiledChoices(state_.device, product);
    choices.push_back({[&](Shader &shader) { return writeDirectProduct(shader, product); }});
    Dim isLeft = 1;
    for (auto choice = choices.begin(); isLeft != 0; ++choice) {
      Shader shader(state_);
      Launch launch = choice->write(shader);
      Dim isTaken = min(isLeft, choice->isWorthwhile);
      isLeft = choice->isWorthwhile == 1 ? 0 : min(isLeft, 1 - choice->isWorthwhile);
      launch.groups = launch.groups * isTaken;
      QC_TRY(addLaunch(shader, launch,
                       {program_.kernels[position].results, launch.algorithm,
                        shared_.schedule.multiplyAdds[position] * isTaken}));
    }
    return {};
  }

  Status addKernel(size_t position) {
    const Kernel &kernel = program_.kernels[position];
    QC_TRY(checkSize(kernel));
    // A run that fails leaves the state as it was.
    for (const Store &store : kernel.stores)
      if (program_.buffer(store.buffer).role == BufferRole::State &&
          std::exchange(hasUnreadChecks_, false))
        add({.action = Step::Wait});
    state_.magnitudes.enter(kernel);
    if (std::holds_alternative<Contraction>(kernel.form))
      return addProduct(position);
    Shader shader(state_);
    Launch launch = writeKernel(shader, position);
    return addLaunch(shader, launch,
                     {kernel.results, launch.algorithm, shared_.schedule.multiplyAdds[position]});
  }

  Status addChain(const RowChain &chain) {
    Shader shader(state_, &chain);
    std::vector<std::string> results;
    for (size_t position = chain.loop.first; position < chain.loop.end; ++position) {
      const Kernel &kernel = program_.kernels[position];
      QC_TRY(checkSize(kernel));
      state_.magnitudes.enter(kernel);
      shader.addStage([&] { writeKernel(shader, position); });
      addResultNames(results, kernel);
    }
    Launch launch{chain.rows, 1, concat("rows, ", chain.loop.end - chain.loop.first, " kernels")};
    return addLaunch(shader, launch, {results, launch.algorithm});
  }

  Status addLaunch(Shader &shader, const Launch &launch, StepNotes notes) {
    std::string source = QC_TRY(shader.source());
    bool needsBarrier = hazards_.add(shader);
    if (!shared_.code.contains(source) || shared_.listener) {
      std::vector<uint32_t> code = QC_TRY(compileGlsl(source));
      shared_.code[source] = image_.add(code);
      if (shared_.listener)
        shared_.listener({launch.algorithm, source, std::move(code), needsBarrier});
    }
    List<uint32_t> code = shared_.code[source];
    auto [known, isNew] = shaderPositions_.try_emplace(code.offset, std::ssize(shaders_));
    if (isNew)
      shaders_.push_back(code);
    needs_.features |= shader.features();
    for (Feature feature : {HasInt64, HasFloat64})
      if (shader.features() & feature)
        firstUsers_.try_emplace(feature,
                                notes.results.empty() ? "a check" : quote(notes.results.back()));
    std::vector<FormulaId> words;
    for (const Expr &word : shader.words())
      words.push_back(image_.formulaOf(word));
    add({Step::Launch, needsBarrier, known->second, image_.add(words),
         image_.formulaOf(Expr::size(launch.groups)), image_.formulaOf(Expr::size(launch.rounds))},
        std::move(notes));
    return {};
  }

  Status addControl(const Kernel &kernel) {
    const auto &control = std::get<Control>(kernel.form);
    if (control.action == Control::Action::Label) {
      labels_[control.label] = std::ssize(steps_);
      hazards_.addLabel();
      return {};
    }
    Step step{.action = Step::JumpIf, .target = control.label};
    if (control.action == Control::Action::SetSize)
      step = {.action = Step::SetSize,
              .target = static_cast<int64_t>(program_.sizeSlot(control.size))};
    else if (control.action == Control::Action::Fail)
      step = {.action = Step::FailIf, .failure = image_.add(kernel.name)};
    if (ImageWriter::isFormula(control.value)) {
      step.value = image_.formulaOf(control.value);
    } else {
      BufferId answer = shared_.placement.addAnswer();
      step.answer = shared_.placement.placeOf(answer).offset;
      state_.magnitudes.enter(kernel);
      Shader shader(state_);
      Launch launch = writeAnswer(shader, control.value, answer);
      QC_TRY(addLaunch(shader, launch, {{}, launch.algorithm}));
      if (step.action == Step::FailIf)
        hasUnreadChecks_ = true;
      else if (std::ranges::count(shared_.hostNodes, kernel.name) == 0)
        shared_.hostNodes.push_back(kernel.name);
    }
    add(step, {.failure = kernel.failure()});
    return {};
  }

  /// Each is read before the next is fetched, so they share their staging memory if they fit.
  void addShow(const Observed &observed) {
    const Buffer &buffer = program_.buffer(observed.buffer);
    Placement::Place place = shared_.placement.placeOf(observed.buffer);
    if (place.bytes > showingBytes_) {
      showingBytes_ = std::max(place.bytes, 2 * showingBytes_);
      showingOffset_ = shared_.placement.addStaging(showingBytes_);
    }
    add({.action = Step::Show,
         .shown = {place.offset, showingOffset_, image_.formulaOf(Expr::index(place.bytes))}},
        {.observed = observed.position,
         .shape = buffer.shape,
         .strides = extentsOf(buffer.layout.strides)});
  }

  ImageState &shared_;
  const Program &program_;
  ImageWriter &image_;
  PlanState state_;
  Abilities needs_;
  std::map<Feature, std::string> firstUsers_;
  Hazards hazards_;
  std::vector<Step> steps_;
  std::vector<StepNotes> notes_;
  std::vector<List<uint32_t>> shaders_;
  std::map<int64_t, int64_t> shaderPositions_;
  std::map<int64_t, int64_t> labels_;
  bool hasUnreadChecks_ = false;
  int64_t showingOffset_ = 0;
  int64_t showingBytes_ = 0;
};

List<Transfer> addTransfers(ImageState &shared, const std::vector<BufferId> &ports) {
  std::vector<Transfer> transfers;
  for (BufferId id : ports) {
    const Buffer &buffer = shared.program.buffer(id);
    Placement::Place place = shared.placement.placeOf(id);
    Dim bytes = elementCount(buffer.shape) * sizeOf(buffer.kind);
    transfers.push_back({place.offset, shared.placement.addStaging(place.bytes),
                         shared.image.formulaOf(Expr::size(bytes))});
  }
  return shared.image.add(transfers);
}

} // namespace

Result<CompiledImage> compileImage(const Graph &graph, const LoweringOptions &options,
                                   std::span<const DeviceClass> devices,
                                   const ShaderListener &listener) {
  StandardFloats floats;
  Program program = QC_TRY(lower(graph, options));
  Schedule schedule = QC_TRY(scheduleForVulkan(program));
  Placement placement(program, schedule.memory);
  ImageWriter writer(program);
  ImageState shared{program, schedule, placement, writer, listener};
  CompiledImage compiled{Signature(program), program.sizes};
  Image image{.inputs = addTransfers(shared, program.inputs),
              .outputs = addTransfers(shared, program.outputs),
              .sizeCount = std::ssize(program.sizes)};
  std::vector<Plan> plans;
  for (const DeviceClass &device : devices)
    plans.push_back(QC_TRY(PlanWriter(shared, device).write(compiled.steps)));
  image.plans = writer.add(plans);
  image.constantBytes = placement.constants().size();
  image.stagingBytes = placement.stagingBytes();
  compiled.words = writer.finish(image);
  compiled.constants = std::move(placement.constants());
  compiled.hostNodes = std::move(shared.hostNodes);
  for (auto [type, user] :
       {std::pair("int64", plans.back().firstInInt64), {"float64", plans.back().firstInFloat64}})
    if (user.count > 0)
      compiled.deviceNeeds.push_back(concat(type, ", for ", compiled.image()[user].first));
  return compiled;
}

} // namespace qc::vulkan
