// qc-quantize: turns a float model into an int8 one, and says how well that went.
#include "Common/Digest.h"
#include "Common/Samples.h"
#include "qc/Quantization/Fidelity.h"
#include "qc/Quantization/Profiler.h"
#include "qc/Transforms/Transforms.h"

#include <cmath>

namespace qc::tools {
namespace {

/// Fidelity settles long before this many, and measuring it runs both models.
constexpr int64_t maxFidelitySamples = 64;

void reportProducts(const QuantizeSummary &summary, Job &job) {
  job.line("Multiply-adds: ", fixed(100 * summary.int8Share(), 1), "% in 8 bits, ",
           fixed(100 * summary.floatShare(), 1), "% in float");
  job.json["multiply_add_shares"] = {{"int8", summary.int8Share()},
                                     {"float", summary.floatShare()}};
  job.json["left_in_float"] = Json::array();
  for (const auto &[node, reason] : summary.leftInFloat) {
    job.line("  ", node, " stays in float: ", reason);
    job.json["left_in_float"].push_back({{"node", node}, {"reason", reason}});
  }
}

void reportFourBitWeights(const Graph &quantized, Job &job) {
  int64_t count = 0;
  forEachGraph(quantized, [&](const Graph &part) {
    count += std::ranges::count_if(part.values(), [](const Value &value) {
      return value.type.isQuantized() && value.type.quantization().isFourBit;
    });
  });
  job.line("  4-bit weights: ", counted(count, "matrix product"));
  job.json["four_bit_products"] = count;
}

void reportFidelity(const std::vector<OutputFidelity> &outputs, int64_t sampleCount,
                    std::string_view sampleKind, Job &job) {
  job.line("Fidelity (SQNR against float), measured on ", counted(sampleCount, sampleKind), ":");
  job.json["fidelity_samples"] = sampleCount;
  for (const auto &[name, sqnr] : outputs) {
    job.line("  output ", quote(name), ": ", sqnr == INFINITY ? "exact" : fixed(sqnr, 1) + " dB");
    // JSON has no infinities.
    job.json["sqnr_db"][name] = std::clamp(sqnr, -999.0, 999.0);
  }
}

Status quantizeModel(const QuantizeRequest &request, Job &job) {
  auto [graph, floatSize, dataFiles] = QC_TRY(loadModel(request, job));
  QuantizeOptions options = request.quantize;
  options.modelDigest = QC_TRY(digestOf(request, dataFiles));
  QC_TRY(inFile(request.model, checkQuantizeRequest(graph, options)));
  std::optional<Samples> samples;
  if (!request.data.empty())
    samples = QC_TRY(Samples::open(request, graph, job));
  job.outputs.protect(request.profile);
  QC_TRY(job.outputs.check(request.output));

  bool hasProfile = !request.profile.empty();
  bool calibrates = !hasProfile && !options.isDynamic;
  Profile ranges;
  if (hasProfile)
    ranges = QC_TRY(loadProfile(request.profile));
  if (calibrates)
    ranges = QC_TRY(profile(graph, *samples, {request.run, options.modelDigest}, job.progress));
  job.progress("Quantizing", 0, 0);
  QuantizedModel model = QC_TRY(
      inFile(hasProfile ? request.profile : request.model, quantize(graph, ranges, options)));

  std::vector<OutputFidelity> fidelity;
  if (samples) {
    fidelity =
        QC_TRY(measureFidelity(graph, model.graph, *firstSamples(*samples, maxFidelitySamples),
                               request.run, job.progress));
    samples->report(job);
  }
  int64_t size = QC_TRY(stageOnnx(model.graph, request.output, job.outputs));

  reportProducts(model.summary, job);
  if (options.weightBits == 4)
    reportFourBitWeights(model.graph, job);
  if (samples)
    reportFidelity(fidelity, std::min(samples->expectedCount(), maxFidelitySamples),
                   calibrates ? "calibration sample" : "sample", job);
  else
    job.line("Fidelity was not measured: that takes --data");
  job.line("Wrote ", quote(request.output), ": ", byteSize(size), ", from ", byteSize(floatSize));
  job.json["float_bytes"] = floatSize;
  job.json["quantized_bytes"] = size;
  job.json["output"] = request.output;
  return {};
}

} // namespace
} // namespace qc::tools

int main(int count, char **arguments) {
  using namespace qc::tools;
  QuantizeRequest request = parseQuantizeRequest({arguments, arguments + count});
  return runTool(request, [&](Job &job) { return quantizeModel(request, job); });
}
