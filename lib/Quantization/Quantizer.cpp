// The steps from a float graph, with its profile or its samples, to a quantized graph.
#include "qc/Quantization/Quantizer.h"

#include "Blame.h"
#include "SharedScales.h"
#include "TargetRules.h"
#include "Tuning/FloorSearch.h"
#include "Tuning/RunCost.h"
#include "Tuning/SampleSplit.h"

#include "qc/Graph/Rewriter.h"
#include "qc/Quantization/IoTypes.h"
#include "qc/Quantization/Profiler.h"
#include "qc/Support/StandardFloats.h"
#include "qc/Transforms/Transforms.h"

#include <cmath>

namespace qc {
namespace {

constexpr double defaultFloor = 20;
/// Where nothing checks the result, speed gets little of its fidelity.
constexpr double uncheckedYield = 0.7;

Status checkOptions(const QuantizeOptions &options) {
  if (options.activationBits != 8 && options.activationBits != 16)
    return invalidInput("activations can have 8 or 16 bits, not ", options.activationBits);
  if (options.weightBits != 4 && options.weightBits != 8 && options.weightBits != 16)
    return invalidInput("weights can have 4, 8 or 16 bits, not ", options.weightBits);
  if (options.biasBits != 32 && options.biasBits != options.activationBits)
    return invalidInput("with ", options.activationBits, "-bit activations a bias can have ",
                        options.activationBits, " or 32 bits, not ", options.biasBits);
  if (options.blockSize != 0 && options.weightBits != 4)
    return invalidInput("only 4-bit weights have a block size");
  if (options.blockSize < 0 || options.blockSize > 256 || options.blockSize % 8 != 0)
    return invalidInput("the block size must be a multiple of 8 up to 256, not ",
                        options.blockSize);
  if (options.minSqnr && !std::isfinite(*options.minSqnr))
    return invalidInput("the floor on fidelity must be a number");
  QC_TRY(ProductCosts::forCpu(options.cpu));
  return {};
}

/// The graph that is quantized in the place of `graph`.
Result<Graph> checkedAndWidened(const Graph &graph, const QuantizeOptions &options) {
  if (graph.hasQuantizedValues())
    return invalidInput("the model is quantized already");
  QC_TRY(checkOptions(options));
  QC_TRY(linkStates(graph, options.states));
  QC_TRY(checkIoTypes(graph, options));
  Graph widened = QC_TRY(widenHalves(graph));
  NodeSet kept = QC_TRY(matchNodes(widened, options.keepFloat));
  // A bag's table is packed for the Gather inside it.
  widened = QC_TRY(expandComposites(
      widened, [&](const Node &node) { return node.is("EmbeddingBag") && !kept.contains(&node); }));
  if (options.granularity == Granularity::Channel && !options.requireAll)
    widened = QC_TRY(evenOutSharedScales(widened, QC_TRY(matchNodes(widened, options.keepFloat))));
  // Later rewrites drop the products that no output needs, so those must not be listed.
  return Rewriter::run(widened,
                       [](Rewriter &rewriter, const Node &node) { return rewriter.copy(node); });
}

std::optional<double> floorOf(const QuantizeOptions &options) {
  bool asksForLess = options.weightBits == 4 || options.isDynamic;
  return options.minSqnr || asksForLess ? options.minSqnr : defaultFloor;
}

class Pipeline {
public:
  /// The arguments outlive this.
  Pipeline(const Graph &graph, const NodeSet &kept, const QuantizeOptions &options)
      : graph_(graph), kept_(kept), options_(options), sites_(findSites(graph, kept)),
        inputs_(sites_, options.threads), seeds_(graph, options.states) {}

  Result<QuantizedModel> fromProfile(const Profile &profile, const Progress &progress) {
    QC_TRY(equalizeBy(profile, progress));
    Study none;
    Ranges ranges(profile, equalized_, none, options_);
    Tuner tuner(equalized_, sites_, inputs_, ranges, options_);
    QC_TRY(tuner.estimate(none, false, progress));
    QuantizedModel model =
        QC_TRY(tuner.write(tuner.choose({.leastYield = uncheckedYield}), options_, progress));
    model.graph = QC_TRY(applyIoTypes(std::move(model.graph), profile, options_));
    return model;
  }

  /// `original` is the graph before it was widened.
  Result<QuantizedModel> fromSamples(const Graph &original, SampleSource &samples,
                                     const SampleUse &use) {
    RunOptions run = use.run;
    run.states = options_.states;
    RunCost cost = QC_TRY(costOfRun(graph_, samples));
    if (cost.isQuickerToInterpret && run.backend == "cpu" && findBackend("interpreter"))
      run.backend = "interpreter";
    SampleSplit split(samples, cost.multiplyAdds, !run.states.empty());
    Profile own = QC_TRY(firstPass(original, split, use, run));
    const Profile &profile = use.profile && !options_.isDynamic ? *use.profile : own;
    QC_TRY(equalizeBy(profile, use.progress));

    MemorySamples checked = split.checked();
    Study studied =
        options_.isDynamic ? Study() : QC_TRY(studyOn(split.studied(), profile, run, use.progress));
    Ranges ranges(profile, equalized_, studied, options_);
    Tuner tuner(equalized_, sites_, inputs_, ranges, options_);
    std::optional<double> floor = floorOf(options_);
    QC_TRY(tuner.estimate(studied, floor && !options_.isDynamic, use.progress));

    QC_TRY(reportProgress(use.progress, "compiling"));
    FidelityMeter meter = QC_TRY(FidelityMeter::create(graph_, run, checked.samples));
    QuantizedModel model =
        QC_TRY(floor ? searchForFloor(tuner, meter, checked, *floor, options_, use.progress)
                     : tuner.write(tuner.choose({}), options_, use.progress));
    model.graph = QC_TRY(applyIoTypes(std::move(model.graph), profile, options_));
    if (!floor || !options_.ioTypes.empty())
      model.summary.fidelity = QC_TRY(meter.measure(model.graph, checked, use.progress));
    if (floor)
      QC_TRY(checkFloor(model, *floor, "the types asked of inputs and outputs"));
    model.summary.floor = floor;
    model.summary.checkedSamples = checked.expectedCount();
    model.summary.setAsideSamples = split.setAsideCount();
    return model;
  }

private:
  /// Gathers what rounding needs, and profiles what no given profile covers.
  Result<Profile> firstPass(const Graph &original, SampleSplit &split, const SampleUse &use,
                            const RunOptions &run) {
    ProfileOptions request{.run = run, .tensors = inputs_.watch()};
    std::ranges::copy(seeds_.names(), std::back_inserter(*request.tensors));
    if (!use.profile && !QC_TRY(roundsOnlyFactors(graph_, options_)))
      request.tensors.reset();
    else if (!use.profile)
      for (const Site &site : sites_)
        for (size_t position : site.computedFactors())
          request.tensors->push_back(site.factor(position).name);
    auto count = static_cast<double>(std::max<int64_t>(split.expectedCount(), 1));
    request.alsoObserve = [&](int64_t index, const std::string &name, const TensorView &view) {
      seeds_.add(name, view);
      if (!split.isSetAside(index))
        inputs_.add(name, view, static_cast<double>(index + 1) / count);
    };
    request.modelDigest = "unsaved";
    return profile(original, split, request, use.progress);
  }

  /// The backward pass holds every activation, and has ops of its own. Where it cannot be run, the
  /// floor still holds, with rougher estimates.
  Result<Study> studyOn(MemorySamples &samples, const Profile &profile, const RunOptions &run,
                        const Progress &progress) const {
    QC_TRY(reportProgress(progress, "compiling"));
    Result<Study> studied =
        study({graph_, sites_, profile, equalized_, seeds_}, samples, run, progress);
    if (studied || studied.error().kind == ErrorKind::Internal ||
        studied.error().kind == ErrorKind::Cancelled)
      return studied;
    return study({graph_, sites_, profile, equalized_, Seeds()}, samples, run, progress);
  }

  /// Weights that share a scale across channels have no room for factors.
  Status equalizeBy(const Profile &profile, const Progress &progress) {
    QC_TRY(reportProgress(progress, "equalizing"));
    bool isWanted = options_.granularity == Granularity::Channel && !options_.isDynamic &&
                    options_.activationBits == 8;
    equalized_ =
        QC_TRY(equalize(graph_, isWanted ? sites_ : std::span<const Site>(), profile,
                        {options_.schema, rulesOf(options_).allowsFreeMuls,
                         rowsOf(graph_, sites_, !options_.states.empty()) != Rows::Swinging, kept_,
                         [&](size_t site) { return inputs_.evidenceOf(site); }}));
    return inputs_.finish(equalized_, profile, progress);
  }

  const Graph &graph_;
  const NodeSet &kept_;
  const QuantizeOptions &options_;
  std::vector<Site> sites_;
  InputModels inputs_;
  Seeds seeds_;
  Equalized equalized_;
};

/// `profile` may be null.
Result<QuantizedModel> runPipeline(const Graph &graph, const Profile *profile,
                                   const QuantizeOptions &given,
                                   const std::function<Result<QuantizedModel>(Pipeline &)> &run) {
  return guardMemory([&]() -> Result<QuantizedModel> {
    StandardFloats floats;
    QuantizeOptions options = QC_TRY(blame(given.modelOrigin, fitToTarget(given)));
    Graph widened = QC_TRY(blame(given.modelOrigin, checkedAndWidened(graph, options)));
    if (profile && !options.isDynamic)
      QC_TRY(blame(given.profileOrigin, checkProfileIsFor(*profile, graph, options.modelDigest)));
    NodeSet kept = QC_TRY(matchNodes(widened, options.keepFloat));
    Pipeline pipeline(widened, kept, options);
    return run(pipeline);
  });
}

} // namespace

Result<QuantizedModel> quantize(const Graph &graph, const Profile &profile,
                                const QuantizeOptions &options, const Progress &progress) {
  return runPipeline(graph, &profile, options, [&](Pipeline &pipeline) {
    const Profile none;
    return pipeline.fromProfile(options.isDynamic ? none : profile, progress);
  });
}

Result<QuantizedModel> quantize(const Graph &graph, SampleSource &samples,
                                const QuantizeOptions &options, const SampleUse &use) {
  return runPipeline(graph, use.profile, options,
                     [&](Pipeline &pipeline) { return pipeline.fromSamples(graph, samples, use); });
}

} // namespace qc
