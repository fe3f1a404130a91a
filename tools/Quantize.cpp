// qc-quantize: turns a float model into an integer one, and says how well that went.
#include "Common/Digest.h"
#include "Common/Samples.h"

#include "qc/Transforms/Transforms.h"

#include <cmath>
#include <malloc.h>

namespace qc::tools {
namespace {

void reportProducts(const QuantizeSummary &summary, Job &job) {
  job.line("Multiply-adds: ", fixed(100 * summary.int8Share(), 1), "% in 8 bits, ",
           fixed(100 * summary.int16Share(), 1), "% in 16 bits, ",
           fixed(100 * summary.floatShare(), 1), "% in float");
  job.json["multiply_add_shares"] = {{"int8", summary.int8Share()},
                                     {"int16", summary.int16Share()},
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

/// Callers need the scale and offset of an input or an output that holds codes.
void reportPorts(const Graph &quantized, const QuantizeOptions &options, Job &job) {
  auto report = [&](const std::string &name, const Type &type) {
    if (!options.ioTypes.contains(name))
      return;
    job.line("  ", quote(name), " is ", type);
    Json &port = job.json["io_types"][name] = {{"type", nameOf(type.kind())}};
    if (type.isQuantized())
      port.update(
          {{"scale", type.quantization().scales[0]}, {"offset", type.quantization().offsets[0]}});
  };
  for (ValueId input : quantized.inputs())
    report(quantized.value(input).name, quantized.type(input));
  for (const Output &output : quantized.outputs())
    report(output.name, quantized.type(output.value));
}

std::string inDecibels(double sqnr) { return sqnr == INFINITY ? "exact" : fixed(sqnr, 1) + " dB"; }

void reportFidelity(const QuantizeSummary &summary, Job &job) {
  job.json["fidelity_checked"] = summary.checkedSamples > 0;
  if (summary.checkedSamples == 0) {
    job.line("Fidelity was not checked: that takes --data");
    return;
  }
  job.line("Fidelity (SQNR against float) on ", counted(summary.checkedSamples, "sample"),
           summary.setAsideSamples == summary.checkedSamples
               ? " set aside"
               : concat(", ", summary.setAsideSamples, " of them set aside"),
           summary.floor ? concat(", and a floor of ", *summary.floor, " dB:") : ", and no floor:");
  job.json["fidelity_samples"] = summary.checkedSamples;
  job.json["samples_set_aside"] = summary.setAsideSamples;
  if (summary.floor)
    job.json["min_sqnr_db"] = *summary.floor;
  for (const auto &[name, sqnr, judged, part, assured] : summary.fidelity) {
    job.line("  output ", quote(name), ": ", inDecibels(sqnr),
             sqnr == INFINITY
                 ? ""
                 : concat("; ", inDecibels(judged), " against the variation of ",
                          part == name ? "its values" : "its part " + quote(part), ", and likely ",
                          inDecibels(assured), " or more on other samples"));
    addKey(job.json["sqnr_db"], name, jsonDecibels(sqnr));
    addKey(job.json["judged_sqnr_db"], name, jsonDecibels(judged));
    addKey(job.json["assured_sqnr_db"], name, jsonDecibels(assured));
  }
}

Status quantizeModel(const QuantizeRequest &request, Job &job) {
  auto [graph, floatSize, dataFiles] = QC_TRY(loadModel(request, job));
  QuantizeOptions options = request.quantize;
  options.threads = request.run.compile.threads;
  options.modelDigest = QC_TRY(digestOf(request, dataFiles));
  options.modelOrigin = quote(request.model);
  std::optional<Samples> samples;
  if (!request.data.empty())
    samples = QC_TRY(Samples::open(request, graph, job));
  job.outputs.protect(request.profile);
  QC_TRY(job.outputs.check(request.output));

  bool hasProfile = !request.profile.empty();
  Profile ranges = hasProfile ? QC_TRY(loadProfile(request.profile)) : Profile();
  if (hasProfile)
    options.profileOrigin = quote(request.profile);

  job.progress("Quantizing", 0, 0);
  SampleUse use{request.run, hasProfile ? &ranges : nullptr, job.progress};
  QuantizedModel model = QC_TRY(samples ? quantize(graph, *samples, options, use)
                                        : quantize(graph, ranges, options, job.progress));
  if (samples)
    samples->report(job);
  int64_t size = QC_TRY(stageOnnx(model.graph, request.output, job.outputs));

  reportProducts(model.summary, job);
  if (options.weightBits == 4)
    reportFourBitWeights(model.graph, job);
  reportFidelity(model.summary, job);
  job.line("Wrote ", quote(request.output), ": ", byteSize(size), ", from ", byteSize(floatSize));
  reportPorts(model.graph, options, job);
  job.json["float_bytes"] = floatSize;
  job.json["quantized_bytes"] = size;
  job.json["output"] = request.output;
  return {};
}

} // namespace
} // namespace qc::tools

int main(int count, char **arguments) {
  using namespace qc::tools;
  // Each stage packs the weights anew. Left to itself, malloc would keep every freed copy.
  mallopt(M_MMAP_THRESHOLD, 2 << 20);
  // Each pass frees a graph. In fast bins, its blocks would all be visited again to be joined.
  mallopt(M_MXFAST, 0);
  QuantizeRequest request = parseQuantizeRequest({arguments, arguments + count});
  return runTool(request, [&](Job &job) { return quantizeModel(request, job); });
}
