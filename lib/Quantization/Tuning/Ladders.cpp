#include "Tuning/Ladders.h"

#include "RowScaler.h"
#include "TargetRules.h"

#include <cmath>
#include <numeric>

namespace qc {
namespace {

/// Errors in weights repeat at each position, so they average out less than the study assumes.
constexpr double weightCoherence = 1.5;
/// Where no gradient tells better: a row's largest value over the tensor's mean magnitude.
constexpr double rowCrest = 12;
/// One scale leaves typical values too few codes if its range is this many times their size.
constexpr double swingingCrest = 30;
/// Where only this many values were seen, those to come that pass the range by half are likely to
/// cost as much as all the rounding. Pooled vectors have far fewer, and so have the gates made from
/// them, which decide how far what they scale reaches.
constexpr double fewValues = 1e6;
constexpr double largestRisk = 100;
constexpr double rowScalingCyclesPerElement = 0.45;
/// More bits cost a little even where a product waits for its weights, and wider weights take room.
constexpr double leastCostOfWideInputs = 1.02;
constexpr double leastCostOfWideWeights = 1.2;

/// A row's own largest value is well below the tensor's, so this leaves room below zero.
int32_t likelyRowOffset(RealRange range) {
  if (range.min >= 0)
    return -127;
  return -range.min < range.max / 8 ? -80 : 0;
}

class LadderBuilder {
public:
  LadderBuilder(const Site &site, const ProductWeights *weights, const Sensitivity &sensitivity,
                const LadderFacts &facts)
      : site_(site), weights_(weights), sensitivity_(sensitivity), facts_(facts),
        options_(facts.options), rules_(rulesOf(options_)),
        ladder_{site.multiplyAdds, {}, sensitivity.rowOffset} {}

  Result<Ladder> build() {
    ProductFormat asked = askedFormat();
    if (options_.isDynamic || !findGains()) {
      ladder_.choices = {{asked, options_.isDynamic}};
    } else {
      for (int runLength : runLengthsOf(asked))
        QC_TRY(add({asked.inputBits, asked.weightBits, runLength}, false));
      if (mayWidenAttentionWeights(asked))
        QC_TRY(add({8, 16, 0}, false));
    }
    if (facts_.mayPromote)
      QC_TRY(addPromotions(asked));
    return std::move(ladder_);
  }

private:
  /// Pairs are always safe, since ONNX Runtime's kernels saturate them. Its depthwise ones do not.
  ProductFormat formatOf(int inputBits, int weightBits) const {
    bool hasPairs =
        weights_ && inputBits == 8 && weightBits == 8 && !isDepthwise(*site_.graph, *site_.node);
    return {inputBits, weights_ ? weightBits : inputBits, hasPairs};
  }

  ProductFormat askedFormat() const {
    bool allowsFourBits = site_.node->is("FullyConnected");
    return formatOf(options_.activationBits,
                    options_.weightBits == 4 && !allowsFourBits ? 8 : options_.weightBits);
  }

  /// Eight bits round to zero all that a token gives its many faint keys.
  bool mayWidenAttentionWeights(ProductFormat asked) const {
    return site_.node->is("Attention") && asked.inputBits == 8 && rules_.allowsInt16 &&
           !options_.requireAll && options_.backend == "cpu";
  }

  double costOf(ProductFormat format) const {
    return facts_.costs.cyclesPerMultiplyAdd(*site_.graph, *site_.node, format);
  }

  /// Only the lengths that are faster than the shorter ones.
  std::vector<int> runLengthsOf(ProductFormat format) const {
    constexpr double leastSaving = 0.995;
    std::vector<int> lengths = {format.runLength};
    if (!weights_ || format.inputBits != 8 || format.weightBits != 8 || !weights_->allowsRuns() ||
        options_.exportFor != ExportTarget::Qc || options_.backend != "cpu")
      return lengths;
    for (int length : {1, 2, 4, 8, 16})
      if (costOf({8, 8, length}) < leastSaving * costOf({8, 8, lengths.back()}))
        lengths.push_back(length);
    return lengths;
  }

  /// Without a gradient, a tensor's relative error is taken to reach the outputs unchanged.
  bool findGains() {
    for (size_t position : site_.computedFactors()) {
      const std::string &name = site_.factor(position).name;
      std::optional<Spread> spread = facts_.ranges.spreadOf(name);
      if (sensitivity_.factorGains.contains(position))
        factorGains_[position] = sensitivity_.factorGains.at(position);
      else if (spread)
        factorGains_[position] = spread->nonZeroShare / spread->meanSquare;
      else
        return false;
      if (position == 0)
        spread_ = spread;
      if (position == 0 && !sensitivity_.factorGains.contains(0))
        ladder_.rowOffset = likelyRowOffset(*facts_.ranges.rangeOf(name, ElemKind::Int8));
    }
    if (!weights_)
      return true;
    resultGains_ = sensitivity_.resultGains;
    if (std::ssize(resultGains_) != weights_->rowCount()) {
      double total = std::accumulate(resultGains_.begin(), resultGains_.end(), 0.0);
      resultGains_.assign(weights_->rowCount(), resultGains_.empty()
                                                    ? 1 / (weights_->energy() * inputVariance())
                                                    : total / weights_->rowCount());
    }
    return true;
  }

  double inputVariance() const {
    return weights_->inputVariance().value_or(spread_ ? spread_->meanSquare : 1);
  }

  double errorOfWeights(ProductFormat format) const {
    if (!weights_)
      return format.weightBits == 8 ? sensitivity_.attentionError : 0;
    double error = weightCoherence * weights_->noise(format, resultGains_) * inputVariance();
    return std::isfinite(error) ? error : 0;
  }

  Result<double> errorOfFactors(int bits) const {
    ElemKind storage = bits == 8 ? ElemKind::Int8 : ElemKind::Int16;
    double error = 0;
    for (auto [position, gain] : factorGains_) {
      RealRange range = QC_TRY(facts_.ranges.rangeOf(site_.factor(position).name, storage));
      double step = chooseParameters(range, options_.schema, storage).scales[0];
      error += gain * step * step / 12;
    }
    return error;
  }

  std::optional<double> errorOfScaledRows() const {
    bool suitsOp = site_.node->is("FullyConnected") || !options_.states.empty();
    bool isUneven = (facts_.rows != Rows::Alike && suitsOp) || site_.gatedPositions() > 1;
    if (!isUneven || !rules_.allowsRowScaling || !site_.multipliesRows() ||
        RowScaler::findObstacle(*site_.graph, *site_.node))
      return {};
    if (sensitivity_.factorGains.contains(0))
      return sensitivity_.rowScaledError;
    double step = rowCrest * spread_->meanMagnitude / (127 - ladder_.rowOffset);
    return factorGains_.at(0) * step * step / 12;
  }

  Status add(ProductFormat format, bool isPromoted) {
    double cycles = costOf(format) * site_.multiplyAdds;
    if (isPromoted) {
      const Choice &asked = ladder_.choices.front();
      cycles = std::max(cycles, asked.cycles * (format.weightBits > asked.format.weightBits
                                                    ? leastCostOfWideWeights
                                                    : leastCostOfWideInputs));
    }
    // Its inner loop is the same, but a Swish after it has to be exact, and so slower.
    if (isPromoted && format.weightBits == wideWeightBits && isDepthwise(*site_.graph, *site_.node))
      cycles *= leastCostOfWideWeights;
    double ofWeights = errorOfWeights(format);
    std::optional<double> ofRows = format.inputBits == 8 ? errorOfScaledRows() : std::nullopt;
    double ofFactors = QC_TRY(errorOfFactors(format.inputBits));
    double risk =
        format.inputBits == 8 && spread_
            ? ofFactors *
                  std::min(fewValues * site_.gatedPositions() / spread_->nonZeroCount, largestRisk)
            : 0;
    if (!ofRows || !QC_TRY(losesQuietSteps()))
      ladder_.choices.push_back({format, false, isPromoted, cycles, ofWeights + ofFactors, risk});
    if (ofRows)
      ladder_.choices.push_back(
          {format, true, isPromoted,
           cycles + rowScalingCyclesPerElement * site_.multiplyAdds / weights_->rowCount(),
           ofWeights + *ofRows});
    return {};
  }

  /// Squared errors, which loud steps dominate, would not show it.
  Result<bool> losesQuietSteps() const {
    auto [min, max] = QC_TRY(facts_.ranges.rangeOf(site_.factor(0).name, ElemKind::Int8));
    return facts_.rows == Rows::Swinging && spread_ &&
           std::max(-min, max) > swingingCrest * spread_->meanMagnitude;
  }

  Status addPromotions(ProductFormat asked) {
    bool hasEstimates = ladder_.choices.front().cycles > 0;
    if (hasEstimates && asked.weightBits == 4)
      QC_TRY(add(formatOf(asked.inputBits, 8), true));
    if (hasEstimates && rules_.allowsInt16 && asked.inputBits == 8)
      QC_TRY(add(formatOf(16, std::max(asked.weightBits, 8)), true));
    if (hasEstimates && rules_.allowsInt16 && weights_ && asked.weightBits < wideWeightBits)
      QC_TRY(add(formatOf(16, wideWeightBits), true));
    if (options_.requireAll)
      return {};
    // Float is the last resort even where it is no slower, since it is four times as large.
    double dearest = std::ranges::max(ladder_.choices, {}, &Choice::cycles).cycles;
    ProductFormat exact{32, 32, 0};
    ladder_.choices.push_back(
        {exact, false, true, std::max(costOf(exact) * site_.multiplyAdds, 2 * dearest)});
    return {};
  }

  const Site &site_;
  const ProductWeights *weights_;
  const Sensitivity &sensitivity_;
  const LadderFacts &facts_;
  const QuantizeOptions &options_;
  TargetRules rules_;
  Ladder ladder_;
  std::map<size_t, double> factorGains_;
  std::vector<double> resultGains_;
  /// Of factor 0.
  std::optional<Spread> spread_;
};

} // namespace

Result<Ladder> ladderOf(const Site &site, const ProductWeights *weights,
                        const Sensitivity &sensitivity, const LadderFacts &facts) {
  return LadderBuilder(site, weights, sensitivity, facts).build();
}

} // namespace qc
