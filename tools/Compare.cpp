// qc-compare: shows where a quantized model departs from the float one.
#include "Common/Samples.h"
#include "qc/Quantization/Comparison.h"

#include <iomanip>

namespace qc::tools {
namespace {

constexpr size_t mostListedLayers = 20;
using Row = std::vector<std::string>;

/// Each row ends with names, which may have any width. The columns before them align right.
void printTable(const std::vector<Row> &rows, size_t numberColumns, Job &job) {
  std::vector<int> widths(rows[0].size());
  for (const Row &row : rows)
    for (size_t i = 0; i + 1 < row.size(); ++i)
      widths[i] = std::max<int>(widths[i], row[i].size());
  for (const Row &row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      job.text +=
          concat("  ", i < numberColumns ? std::right : std::left, std::setw(widths[i]), row[i]);
    job.line();
  }
}

void reportDrift(const OutputComparison &output, Json &entry, Job &job) {
  if (output.drift.empty())
    return;
  for (auto [first, last, sqnr] : output.drift)
    entry["drift"].push_back(
        {{"first_step", first}, {"last_step", last}, {"sqnr_db", jsonDecibels(sqnr)}});
  constexpr size_t mostShown = 5;
  size_t shown = std::min(output.drift.size(), mostShown);
  std::vector<std::string> parts(shown);
  for (size_t i = 0; i < shown; ++i) {
    auto [first, last, sqnr] =
        output.drift[i * (output.drift.size() - 1) / std::max<size_t>(shown - 1, 1)];
    parts[i] = concat(formatDecibels(sqnr), " at ", first, last > first ? concat("-", last) : "");
  }
  job.line("Drift of ", quote(output.name), ", in dB by step: ", join(parts));
}

void reportOutputs(const Comparison &comparison, Job &job) {
  std::vector<Row> rows = {
      {"SQNR", "judged", "cosine", "largest error", "worst", "in sample", "output"}};
  for (const OutputComparison &output : comparison.outputs)
    rows.push_back(
        {formatDecibels(output.sqnr), formatDecibels(output.judgedSqnr), fixed(output.cosine, 6),
         concat(std::setprecision(3), output.largestError), formatDecibels(output.worstSampleSqnr),
         quote(output.worstSample),
         quote(output.name) +
             (output.worstPart == output.name ? "" : ", judged by " + quote(output.worstPart))});
  job.line("\nOutputs, with errors in dB below the float model's values (higher is better):");
  printTable(rows, 5, job);
  for (const OutputComparison &output : comparison.outputs) {
    Json entry = {{"name", output.name},
                  {"sqnr_db", jsonDecibels(output.sqnr)},
                  {"judged_sqnr_db", jsonDecibels(output.judgedSqnr)},
                  {"judged_part", output.worstPart},
                  {"cosine", output.cosine},
                  {"largest_error", output.largestError},
                  {"worst_sample", output.worstSample},
                  {"worst_sample_sqnr_db", jsonDecibels(output.worstSampleSqnr)}};
    reportDrift(output, entry, job);
    job.json["outputs"].push_back(std::move(entry));
  }
}

void reportTopOne(const Comparison::TopOne &counts, double samples, Job &job) {
  auto percent = [&](int64_t count) { return fixed(100 * count / samples, 2) + "%"; };
  job.line("Top-1: ", percent(counts.floatCorrect), " in float, ", percent(counts.quantizedCorrect),
           " quantized; they agree on ", percent(counts.agreeing));
  job.json["top1"] = {{"float", counts.floatCorrect / samples},
                      {"quantized", counts.quantizedCorrect / samples},
                      {"agreement", counts.agreeing / samples}};
}

Json jsonOf(const LayerComparison &layer) {
  Json entry = {{"name", layer.name},
                {"nodes", Json::array()},
                {"precision", layer.precision},
                {"caused_sqnr_db", jsonDecibels(layer.causedSqnr)},
                {"inherited_sqnr_db", jsonDecibels(layer.inheritedSqnr)},
                {"sqnr_db", jsonDecibels(layer.sqnr)},
                {"cosine", layer.cosine},
                {"rescaled", layer.isRescaled},
                {"range", layer.range ? Json{layer.range->min, layer.range->max} : Json()},
                {"clipped", layer.clippedShare},
                {"time_ms", 1e3 * layer.seconds}};
  for (const auto &[op, node] : layer.members)
    entry["nodes"].push_back({{"op", op}, {"name", node}});
  return entry;
}

void reportLayers(const Comparison &comparison, bool listsAll, Job &job) {
  std::vector<const LayerComparison *> listed;
  job.json["layers"] = Json::array();
  for (const LayerComparison &layer : comparison.layers) {
    job.json["layers"].push_back(jsonOf(layer));
    listed.push_back(&layer);
  }
  if (listsAll || listed.size() <= mostListedLayers) {
    job.line("\n", counted(listed.size(), "layer"), ", in the model's order:");
  } else {
    listed = comparison.worstLayers(mostListedLayers);
    job.line("\nThe ", listed.size(), " of ", comparison.layers.size(),
             " layers that cause the most error (--all-layers lists all):");
  }
  std::vector<Row> rows = {
      {"#", "causes", "inherits", "whole", "clipped", "ms", "precision", "ops", "tensor"}};
  for (const LayerComparison *layer : listed)
    rows.push_back({concat(layer - comparison.layers.data()), formatDecibels(layer->causedSqnr),
                    formatDecibels(layer->inheritedSqnr), formatDecibels(layer->sqnr),
                    layer->range ? formatShare(layer->clippedShare) : "-",
                    layer->seconds > 0 ? fixed(1e3 * layer->seconds, 3) : "-", layer->precision,
                    formatOps(*layer), quote(layer->name)});
  printTable(rows, 6, job);
}

Status compareModels(const CompareRequest &request, Job &job) {
  Graph reference = QC_TRY(loadModel(request, job)).graph;
  Request other = static_cast<const Request &>(request);
  other.model = request.quantized;
  Graph quantized = QC_TRY(loadModel(other, job)).graph;
  Samples samples = QC_TRY(Samples::open(request, reference, job));
  CompareOptions options{request.run, std::nullopt, request.masks, !request.outputsOnly};
  if (!request.labels.empty())
    options.labels = QC_TRY(loadLabels(request.labels));
  job.outputs.protect(request.labels);
  if (!request.output.empty())
    QC_TRY(job.outputs.check(request.output));

  Comparison comparison = QC_TRY(compare(reference, quantized, samples, options, job.progress));
  samples.report(job);
  reportOutputs(comparison, job);
  if (comparison.topOne)
    reportTopOne(*comparison.topOne, comparison.sampleCount, job);
  if (options.withLayers)
    reportLayers(comparison, request.allLayers, job);
  if (request.output.empty())
    return {};
  job.line("\nWrote ", quote(request.output));
  job.json["html"] = request.output;
  return job.outputs.add(request.output,
                         comparisonPage(comparison, request.model, request.quantized));
}

} // namespace
} // namespace qc::tools

int main(int count, char **arguments) {
  using namespace qc::tools;
  CompareRequest request = parseCompareRequest({arguments, arguments + count});
  return runTool(request, [&](Job &job) { return compareModels(request, job); });
}
