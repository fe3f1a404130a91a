// qc-run: runs a model on samples, to save, score, show or time its results.
#include "Benchmark.h"
#include "Common/Samples.h"
#include "Results.h"
#include "Runners.h"
#include "qc/Backends/Vulkan.h"
#include "qc/Data/Labels.h"
#include "qc/Data/Npz.h"
#include "qc/Data/SampleErrors.h"
#include "qc/Graph/Printer.h"

namespace qc::tools {
namespace {

/// With no -o, a few results are shown: small tensors whole, and others by their extremes.
constexpr int64_t maxShownSamples = 10;
constexpr int64_t maxShownValues = 10;

void show(const Sample &sample, const std::vector<NamedTensor> &results, Job &job) {
  for (const auto &[name, tensor] : results) {
    std::vector<double> values = tensor.toVector<double>();
    Json entry = {{"sample", sample.name}, {"output", name}, {"shape", tensor.extents()}};
    std::string text;
    if (!values.empty()) {
      auto largest = std::ranges::max_element(values);
      entry["min"] = std::ranges::min(values);
      entry["max"] = *largest;
      entry["argmax"] = largest - values.begin();
      text = concat("min ", std::ranges::min(values), ", max ", *largest, " at ",
                    largest - values.begin());
    }
    if (tensor.size() <= maxShownValues) {
      entry["values"] = values;
      text = concat("[", join(values), "]", values.size() > 1 ? concat(", ", text) : "");
    }
    job.line(sample.origin, ": ", quote(name), " ", tensor.type(), " ", text);
    job.json["results"].push_back(std::move(entry));
  }
}

class Scorer {
public:
  static Result<Scorer> open(const std::string &path, const Graph &graph) {
    if (graph.outputs().size() != 1)
      return invalidInput("--labels needs one output, and the model has ", graph.outputs().size(),
                          "; choose the class scores with --outputs");
    return Scorer(path, QC_TRY(loadLabels(path)));
  }

  Status score(const Sample &sample, const Tensor &scores) {
    auto label = labels_.find(sample.name);
    if (label == labels_.end())
      return invalidInput(quote(path_), " has no label for ", quote(sample.name));
    correct_ += QC_TRY(isTopClass(scores, label->second));
    ++total_;
    return {};
  }

  void report(Job &job) const {
    double share = static_cast<double>(correct_) / total_;
    job.line("Top-1: ", fixed(100 * share, 2), "% (", correct_, " of ", total_, ")");
    job.json["top1"] = share;
    job.json["correct"] = correct_;
  }

private:
  Scorer(std::string path, Labels labels) : path_(std::move(path)), labels_(std::move(labels)) {}

  std::string path_;
  Labels labels_;
  int64_t correct_ = 0;
  int64_t total_ = 0;
};

/// Once, after the runner has compiled.
void reportDevice(const Runner &runner, Job &job) {
  if (job.json.contains("device"))
    return;
  if (auto [device, hostNodes] = runner.placing(); !device.empty()) {
    job.line("Device: ", device);
    job.json["device"] = device;
    reportHostNodes(hostNodes, job);
  }
}

Status listDevices(Job &job) {
  for (int number = 0; const VulkanDevice &device : QC_TRY(listVulkanDevices())) {
    job.line(number++, ": ", device.name, device.lacks.empty() ? ", shaders: " : ", lacks ",
             device.shaders, device.lacks);
    job.json["devices"].push_back(
        {{"name", device.name}, {"shaders", device.shaders}, {"lacks", device.lacks}});
  }
  return {};
}

Status timeModel(const RunRequest &request, Runner &runner, std::span<const Tensor> inputs,
                 Job &job) {
  QC_TRY(benchmark(request, runner, inputs, job));
  reportDevice(runner, job);
  return {};
}

Result<std::vector<NamedTensor>> runSample(Runners &runners, const Sample &sample, Job &job) {
  Runner &runner = *QC_TRY(runners.runnerFor(sample));
  if (sample.startsStream)
    runner.reset();
  std::vector<NamedTensor> results;
  for (Tensor &tensor : QC_TRY(onSample(sample, runner.run(sample.inputs))))
    results.push_back({runner.graph().outputs()[results.size()].name, std::move(tensor)});
  reportDevice(runner, job);
  return results;
}

Status runSamples(const RunRequest &request, Runners &runners, Samples &samples,
                  std::optional<Scorer> &scorer, Job &job) {
  bool saves = !request.output.empty();
  if (saves)
    deferInterrupts();
  ResultWriter writer(request, job);
  int64_t done = 0;
  while (std::optional<Sample> sample = QC_TRY(samples.next())) {
    QC_TRY(checkInterrupt());
    job.progress("Running", done++, samples.expectedCount());
    std::vector<NamedTensor> results = QC_TRY(runSample(runners, *sample, job));
    if (saves)
      QC_TRY(writer.add(*sample, results));
    if (scorer)
      QC_TRY(scorer->score(*sample, results[0].tensor).within(sample->origin));
    if (!saves && !scorer && done <= maxShownSamples)
      show(*sample, results, job);
  }

  if (!saves && !scorer && done > maxShownSamples)
    job.line("... and ", done - maxShownSamples, " more; -o DIR saves them all");
  samples.report(job);
  if (scorer)
    scorer->report(job);
  if (saves) {
    job.line("Wrote ", counted(QC_TRY(writer.finish()), ".npz file"), " to ",
             quote(request.output));
    job.json["output"] = request.output;
  }
  return {};
}

/// Results are .npz files, so beside the samples they would be taken for samples next time.
Status checkResultFolder(const RunRequest &request) {
  std::error_code ignored;
  if (std::filesystem::equivalent(request.output, request.data, ignored))
    return invalidInput(quote(request.output),
                        " is an input; choose another folder for the results");
  return {};
}

/// Unless `isWhole`, the graph has only the model's inputs.
Status runOnData(const RunRequest &request, Graph graph, bool isWhole, Job &job) {
  Samples samples = QC_TRY(Samples::open(request, graph, job));
  QC_TRY(checkResultFolder(request));
  std::optional<Scorer> scorer;
  if (!request.labels.empty())
    scorer = QC_TRY(Scorer::open(request.labels, graph));
  job.outputs.protect(request.labels);

  job.progress("Compiling", 0, 0);
  Runners runners = isWhole ? Runners(QC_TRY(Runner::create(std::move(graph), request.run)))
                            : Runners(request, graph);
  if (!request.bench || scorer || !request.output.empty())
    QC_TRY(runSamples(request, runners, samples, scorer, job));
  if (!request.bench)
    return {};
  samples.rewind();
  Sample first = *QC_TRY(samples.next());
  return onSample(first, timeModel(request, *QC_TRY(runners.runnerFor(first)), first.inputs, job));
}

Status runModel(const RunRequest &request, Job &job) {
  if (request.listsDevices)
    return listDevices(job);
  Result<Model> model = loadModel(request, job);
  // A sample's shapes and values may be all that is missing.
  if (!model && model.error().kind == ErrorKind::Unsupported && !request.data.empty() &&
      request.labels.empty() && request.run.states.empty())
    return runOnData(request, QC_TRY(loadOnnxInputs(request.model, request.load)), false, job);
  Graph graph = QC_TRY(std::move(model)).graph;
  if (!request.data.empty())
    return runOnData(request, std::move(graph), true, job);
  if (!request.dump.empty()) {
    job.text = request.dump == "dot" ? toGraphviz(graph) : toText(graph);
    job.json["graph"] = job.text;
    return {};
  }
  std::vector<Tensor> inputs =
      QC_TRY(inFile(request.model, generateInputs(graph, request.run.states)));
  job.progress("Compiling", 0, 0);
  Runner runner = QC_TRY(Runner::create(std::move(graph), request.run));
  return timeModel(request, runner, inputs, job);
}

} // namespace
} // namespace qc::tools

int main(int count, char **arguments) {
  using namespace qc::tools;
  RunRequest request = parseRunRequest({arguments, arguments + count});
  return runTool(request, [&](Job &job) { return runModel(request, job); });
}
