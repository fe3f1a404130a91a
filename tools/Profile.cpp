// qc-profile: records what a float model's tensors hold on samples.
#include "Common/Digest.h"
#include "Common/Samples.h"
#include "qc/Quantization/Profiler.h"

namespace qc::tools {
namespace {

Status profileModel(const Request &request, Job &job) {
  auto [graph, size, dataFiles] = QC_TRY(loadModel(request, job));
  Samples samples = QC_TRY(Samples::open(request, graph, job));
  QC_TRY(job.outputs.check(request.output));

  ProfileOptions options{request.run, QC_TRY(digestOf(request, dataFiles)), imageRecipeOf(request)};
  Profile recorded = QC_TRY(profile(graph, samples, options, job.progress));
  QC_TRY(job.outputs.add(request.output, serializeProfile(recorded)));

  samples.report(job);
  job.line("Wrote ", quote(request.output), " with ", counted(recorded.tensors.size(), "tensor"));
  job.json["tensors"] = recorded.tensors.size();
  job.json["output"] = request.output;
  return {};
}

} // namespace
} // namespace qc::tools

int main(int count, char **arguments) {
  using namespace qc::tools;
  Request request = parseProfileRequest({arguments, arguments + count});
  return runTool(request, [&](Job &job) { return profileModel(request, job); });
}
