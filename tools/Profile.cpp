// qc-profile: records what a float model's tensors hold on samples, or joins such records.
#include "Common/Digest.h"
#include "Common/Samples.h"
#include "qc/Quantization/ProfileMerger.h"
#include "qc/Quantization/Profiler.h"

namespace qc::tools {
namespace {

Result<Profile> profileModel(const ProfileRequest &request, Job &job) {
  auto [graph, size, dataFiles] = QC_TRY(loadModel(request, job));
  Samples samples = QC_TRY(Samples::open(request, graph, job));
  QC_TRY(job.outputs.check(request.output));

  ProfileOptions options{request.run, QC_TRY(digestOf(request, dataFiles)), imageRecipeOf(request)};
  if (request.samples.shard.count > 1)
    options.shard = {request.samples.shard, digestOfSampleFiles(samples.paths())};
  Profile recorded = QC_TRY(profile(graph, samples, options, job.progress));
  samples.report(job);
  return recorded;
}

Result<Profile> mergeFiles(const ProfileRequest &request, Job &job) {
  for (const std::string &path : request.merged)
    job.outputs.protect(path);
  QC_TRY(job.outputs.check(request.output));

  ProfileMerger merger;
  for (size_t i = 0; i < request.merged.size(); ++i) {
    job.progress("merging", i, request.merged.size());
    QC_TRY(inFile(request.merged[i], merger.add(QC_TRY(loadProfile(request.merged[i])))));
  }
  Profile merged = QC_TRY(std::move(merger).finish());
  job.line("Merged ", counted(request.merged.size(), "profile"), " of ",
           counted(merged.sampleCount, "sample"));
  job.json["samples"] = merged.sampleCount;
  return merged;
}

Status writeProfile(const ProfileRequest &request, Job &job) {
  Profile made =
      QC_TRY(request.merged.empty() ? profileModel(request, job) : mergeFiles(request, job));
  QC_TRY(job.outputs.add(request.output, serializeProfile(made)));
  job.line("Wrote ", quote(request.output), " with ", counted(made.tensors.size(), "tensor"));
  job.json["tensors"] = made.tensors.size();
  job.json["output"] = request.output;
  return {};
}

} // namespace
} // namespace qc::tools

int main(int count, char **arguments) {
  using namespace qc::tools;
  ProfileRequest request = parseProfileRequest({arguments, arguments + count});
  return runTool(request, [&](Job &job) { return writeProfile(request, job); });
}
