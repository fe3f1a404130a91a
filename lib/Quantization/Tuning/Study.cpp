#include "Tuning/Study.h"

#include "SampleLoop.h"
#include "Tuning/InputStudy.h"
#include "Tuning/StudyGraph.h"
#include "Tuning/Views.h"
#include "Vectorized.h"

#include <cmath>
#include <random>

namespace qc {
namespace {

QC_VECTORIZED void scaleChannels(Floats &values, const Floats &shifts, const Floats &factors) {
  for (size_t first = 0, count = factors.size(); first < values.size(); first += count)
    for (size_t c = 0; c < count; ++c)
      values[first + c] = (values[first + c] - shifts[c]) * factors[c];
}

QC_VECTORIZED void addSquares(const Floats &values, std::vector<double> &sums) {
  for (size_t first = 0, count = sums.size(); first < values.size(); first += count)
    for (size_t c = 0; c < count; ++c)
      sums[c] += values[first + c] * values[first + c];
}

class Student {
public:
  Student(const StudyRequest &request, const StudyGraph &graph)
      : request_(request), graph_(graph),
        result_{std::vector<Sensitivity>(request.sites.size()), request.seeds.names().size()} {
    for (size_t index = 0; index < request.sites.size(); ++index) {
      for (const auto &[position, watch] : graph.sites[index].factors)
        watchFactor(index, position, watch);
      watchResult(index);
      watchAttention(index);
    }
  }

  const std::vector<std::string> &observed() const { return observed_; }

  void observe(size_t position, const TensorView &view) {
    for (const Handler &handler : handlers_[position])
      handler(view);
  }

  Study finish(double sampleCount) && {
    std::map<std::string, InputStudy> byTensor;
    std::erase_if(factors_,
                  [](const Factor &factor) { return !std::isfinite(factor.study.gain()); });
    for (const Factor &factor : factors_)
      if (auto [found, isNew] = byTensor.emplace(factor.name, factor.study); !isNew)
        found->second.merge(factor.study);
    for (const Factor &factor : factors_) {
      Sensitivity &site = result_.sites[factor.site];
      site.factorGains[factor.position] = factor.study.gain() / sampleCount;
      if (factor.position == 0) {
        site.rowOffset = byTensor.at(factor.name).bestRowOffset();
        site.rowScaledError = factor.study.rowScaledError(site.rowOffset) / sampleCount;
      }
    }
    for (const auto &[name, study] : byTensor)
      result_.neededRanges[name] = study.bestRange();
    for (size_t index = 0; index < result_.sites.size(); ++index) {
      Sensitivity &site = result_.sites[index];
      site.attentionError /= sampleCount;
      const auto &folded = request_.equalized.resultFactors;
      auto factors = folded.find(request_.sites[index].node);
      for (size_t c = 0; c < site.resultGains.size(); ++c) {
        double factor = factors != folded.end() ? factors->second[c] : 1;
        site.resultGains[c] /= sampleCount * factor * factor;
      }
    }
    return std::move(result_);
  }

private:
  using Handler = std::function<void(const TensorView &)>;

  struct Factor {
    size_t site;
    size_t position;
    std::string name;
    InputStudy study;
  };

  void on(const std::string &name, Handler handler) {
    auto [found, isNew] = positions_.emplace(name, observed_.size());
    if (isNew) {
      observed_.push_back(name);
      handlers_.emplace_back();
    }
    handlers_[found->second].push_back(std::move(handler));
  }

  /// The tensor as it was in the present sample, which is kept until its gradients have come.
  const Floats &keep(const std::string &name, int axis, const ScaledTensor *scaled) {
    auto [found, isNew] = kept_.try_emplace({scaled ? scaled->name : name, axis});
    Floats &values = found->second;
    if (isNew)
      on(name, [this, &values, axis, scaled](const TensorView &view) {
        copyWithAxisLast(view, axis, values);
        if (!scaled)
          return;
        scaleChannels(values, scaled->scaling.shifts, scaled->scaling.factors);
        Histogram &histogram = result_.histograms[scaled->name];
        histogram.add(values);
      });
    return values;
  }

  void watchFactor(size_t index, size_t position, const Watch &watch) {
    const Site &site = request_.sites[index];
    auto entry = request_.profile.tensors.find(watch.value);
    auto found = request_.equalized.tensors.find(watch.value);
    const ScaledTensor *scaled = site.multipliesRows() && found != request_.equalized.tensors.end()
                                     ? &found->second
                                     : nullptr;
    if (entry == request_.profile.tensors.end() || (!scaled && watch.gradient.empty()))
      return;
    int axis = site.channelAxisOf(site.factor(position).type);
    const Floats &values = keep(watch.value, axis, scaled);
    if (watch.gradient.empty())
      return;
    auto [min, max] = scaled ? scaled->range : entry->second.range;
    Factor &factor = factors_.emplace_back(index, position, scaled ? scaled->name : watch.value,
                                           InputStudy({std::min(min, 0.0F), std::max(max, 0.0F)}));
    ChannelScaling inverse;
    for (size_t c = 0; scaled && c < scaled->scaling.factors.size(); ++c)
      inverse.factors.push_back(1 / scaled->scaling.factors[c]);
    inverse.shifts.resize(inverse.factors.size());
    bool isConvolution = site.node->is("Conv");
    on(watch.gradient, [this, &factor, &values, axis, inverse,
                        isConvolution](const TensorView &view) {
      copyWithAxisLast(view, axis, scratch_);
      if (!inverse.factors.empty())
        scaleChannels(scratch_, inverse.shifts, inverse.factors);
      if (scratch_.size() == values.size())
        factor.study.add(values, scratch_,
                         isConvolution ? std::ssize(values) / view.extents[0] : view.extents[axis]);
    });
  }

  void watchResult(size_t index) {
    const Site &site = request_.sites[index];
    const Type &type = site.graph->type(site.node->result());
    const std::string &gradient = graph_.sites[index].result.gradient;
    if (gradient.empty() || type.rank() == 0)
      return;
    on(gradient, [this, index, axis = site.channelAxisOf(type)](const TensorView &view) {
      copyWithAxisLast(view, axis, scratch_);
      result_.sites[index].resultGains.resize(view.extents[axis]);
      addSquares(scratch_, result_.sites[index].resultGains);
    });
  }

  void watchAttention(size_t index) {
    const Watch &watch = graph_.sites[index].attentionWeights;
    if (watch.gradient.empty())
      return;
    int axis = graph_.graph.type(*graph_.graph.findValue(watch.value)).rank() - 1;
    const Floats &weights = keep(watch.value, axis, nullptr);
    on(watch.gradient, [this, index, &weights, axis](const TensorView &view) {
      copyWithAxisLast(view, axis, scratch_);
      if (scratch_.size() == weights.size())
        result_.sites[index].attentionError +=
            errorOfAttentionWeights(weights, scratch_, view.extents[axis]);
    });
  }

  const StudyRequest &request_;
  const StudyGraph &graph_;
  Study result_;
  std::vector<std::string> observed_;
  std::unordered_map<std::string, size_t> positions_;
  std::vector<std::vector<Handler>> handlers_;
  std::map<std::pair<std::string, int>, Floats> kept_;
  std::deque<Factor> factors_;
  Floats scratch_;
};

} // namespace

Result<Study> study(const StudyRequest &request, MemorySamples &samples, RunOptions options,
                    const Progress &progress) {
  StudyGraph graph = QC_TRY(
      makeStudyGraph(request.graph, request.sites, request.equalized, request.seeds.names()));
  Student student(request, graph);
  options.compile.isReproducible = true;
  options.compile.observed = student.observed();
  Runner runner =
      QC_TRY(Runner::create(boundForSamples(graph.graph, request.graph, samples.samples), options));
  std::mt19937 random;
  auto run = [&](std::span<const Tensor> sample) -> Status {
    std::vector<Tensor> inputs = request.seeds.draw(sample, random);
    inputs.insert(inputs.begin(), sample.begin(), sample.end());
    QC_TRY(runner.run(inputs, [&](size_t i, const TensorView &view) { student.observe(i, view); }));
    return {};
  };
  int64_t count = QC_TRY(forEachSample(samples, {&runner}, "studying", progress, run));
  return std::move(student).finish(static_cast<double>(count));
}

} // namespace qc
