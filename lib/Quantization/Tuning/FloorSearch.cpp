#include "Tuning/FloorSearch.h"

#include "qc/Transforms/Transforms.h"

#include <cmath>
#include <iomanip>

namespace qc {
namespace {

/// All in dB.
/// Below the floor plus this, products are promoted where that is a bargain.
constexpr double wishedMargin = 8;
/// A decoder's next token is chosen from its output, so one slip spoils all that
/// follows.
constexpr double wishedMarginOfDecoder = 16;
/// Other samples will give another figure, so a model should pass by at least this much.
constexpr double safetyMargin = 1;
/// Each try aims this much further past the floor than the one before.
constexpr double aimStep = 0.75;
constexpr double largestStep = 20;
/// A model that passes by more than this is worth another try.
constexpr double wastefulMargin = 2.5;

/// Steps of a quarter dB are products of one constant, so no math library's rounding decides a
/// file.
double errorRatioOf(double decibels) {
  constexpr double quarter = 1.0592537251772889;
  double ratio = 1;
  for (auto steps = std::lround(std::min(std::abs(decibels), 400.0) * 4); steps > 0; --steps)
    ratio *= quarter;
  return decibels > 0 ? 1 / ratio : ratio;
}

const OutputFidelity &worstOf(const QuantizedModel &model) {
  return *std::ranges::min_element(model.summary.fidelity, {}, &OutputFidelity::judgedSqnr);
}

class FloorSearch {
public:
  FloorSearch(Tuner &tuner, FidelityMeter &meter, SampleSource &samples, double floor,
              QuantizeOptions options, const Progress &progress)
      : tuner_(tuner), meter_(meter), samples_(samples), floor_(floor),
        options_(std::move(options)), progress_(progress),
        parts_(std::max<double>(tuner.partCount(), 1)) {}

  Result<QuantizedModel> run() {
    // Estimates can be far off, so the first try trusts them only with a wide berth.
    Choices choices = choose(parts_ * errorRatioOf(floor_ - wastefulMargin));
    Choices failed;
    for (int round = 1;; ++round) {
      QuantizedModel model = QC_TRY(measured(choices));
      double margin = marginOf(model);
      if (margin >= 0)
        return margin > wastefulMargin ? relaxed(std::move(model), choices, failed) : model;
      double step = std::min(round * aimStep - margin, largestStep);
      failed = std::exchange(choices, choose(errorOf(choices) * errorRatioOf(step)));
      if (choices == failed)
        choices = choose(0);
      if (choices != failed)
        continue;
      // With the tables exact, the products may need far less.
      if (keepTablesInFloat(model.graph))
        return run();
      QC_TRY(checkFloor(model, floor_, "the most bits that the options allow"));
      return model;
    }
  }

private:
  using Choices = std::vector<const Choice *>;

  double marginOf(const QuantizedModel &model) const {
    double least = HUGE_VAL;
    for (const OutputFidelity &output : model.summary.fidelity)
      least = std::min({least, output.judgedSqnr - safetyMargin, output.assuredSqnr});
    return least - floor_;
  }

  Choices choose(double limit) const {
    double margin = tuner_.isDecoder() ? wishedMarginOfDecoder : wishedMargin;
    return tuner_.choose({limit, parts_ * errorRatioOf(floor_ + margin)});
  }

  Result<QuantizedModel> measured(const Choices &choices) {
    QuantizedModel model = QC_TRY(tuner_.write(choices, options_, progress_));
    model.summary.fidelity = QC_TRY(meter_.measure(model.graph, samples_, progress_));

    return model;
  }

  Result<QuantizedModel> relaxed(QuantizedModel model, const Choices &choices,
                                 const Choices &failed) {
    // A limit of zero would ask for float.
    if (errorOf(choices) == 0)
      return model;
    double margin = std::min(marginOf(model), largestStep);
    Choices cheaper = choose(errorOf(choices) * errorRatioOf(aimStep - margin));
    if (cheaper == choices || (!failed.empty() && errorOf(cheaper) >= errorOf(failed)))
      return model;
    QuantizedModel other = QC_TRY(measured(cheaper));
    return marginOf(other) >= 0 ? other : model;
  }

  /// They are all that is left to round once every product is float.
  bool keepTablesInFloat(const Graph &quantized) {
    bool hasTable = false;
    forEachGraph(quantized, [&](const Graph &graph) {
      hasTable |= std::ranges::any_of(graph.nodes(),
                                      [](const Node &node) { return node.is("GatherFusedRows"); });
    });
    if (!hasTable || options_.requireAll || std::exchange(keepsTables_, true))
      return false;
    options_.keepFloat.emplace_back("op:Gather");
    return true;
  }

  Tuner &tuner_;
  FidelityMeter &meter_;
  SampleSource &samples_;
  double floor_;
  QuantizeOptions options_;
  const Progress &progress_;
  /// Estimated errors are sums over the parts.
  double parts_;
  bool keepsTables_ = false;
};

} // namespace

Status checkFloor(const QuantizedModel &model, double floor, std::string_view cause) {
  const OutputFidelity &worst = worstOf(model);
  if (worst.judgedSqnr >= floor)
    return {};
  return unsupported("output ", quote(worst.name), " reaches only ", std::fixed,
                     std::setprecision(1), worst.judgedSqnr, " dB",
                     worst.worstPart == worst.name ? "" : " in its part " + quote(worst.worstPart),
                     " with ", cause, ", and the floor (--min-sqnr) is ", floor, " dB");
}

Result<QuantizedModel> searchForFloor(Tuner &tuner, FidelityMeter &meter, SampleSource &samples,
                                      double floor, const QuantizeOptions &options,
                                      const Progress &progress) {
  return FloorSearch(tuner, meter, samples, floor, options, progress).run();
}

} // namespace qc
