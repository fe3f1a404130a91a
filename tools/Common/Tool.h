// What surrounds every tool's work: its outputs, report, progress bar and exit status.
#pragma once

#include "Arguments.h"
#include "qc/Support/Files.h"
#include "qc/Support/Progress.h"

#include <nlohmann/json.hpp>

namespace qc::tools {

using Json = nlohmann::ordered_json;

/// For a key that is new. `object[key]` would search all the others, and a model may have thousands
/// of inputs or outputs.
void addKey(Json &object, const std::string &key, Json value);

/// JSON has no infinities.
double jsonDecibels(double ratio);

/// One run of a tool. Nothing in it reaches the user unless the work succeeds.
struct Job {
  OutputFiles outputs;
  /// Draws a bar if standard error is a terminal.
  Progress progress;
  /// The report. --json chooses which is printed.
  std::string text;
  Json json = Json::object();

  template <typename... Parts>
  void line(const Parts &...parts) {
    text += concat(parts..., '\n');
  }
};

/// Does `work`, prints its report or its error, commits its outputs, and returns the exit status.
int runTool(const Request &request, const std::function<Status(Job &)> &work);

struct Model {
  Graph graph;
  int64_t byteSize; ///< With the files that hold its tensors.
  std::vector<std::filesystem::path> dataFiles;
};

/// Also protects the model's files from the job's outputs.
Result<Model> loadModel(const Request &request, Job &job);

/// From here on, Ctrl-C waits for checkInterrupt() or the end of the work, so that staged outputs
/// are removed. A second one does not wait.
void deferInterrupts();
Status checkInterrupt();

/// Unless there are no `freeDims`, an error that tells the user how to fix them for `purpose`.
Status requireFixedSizes(const std::set<std::string> &freeDims, std::string_view purpose,
                         std::string_view choices = "a size");

/// For a backend with a device.
void reportHostNodes(const std::vector<std::string> &nodes, Job &job);

/// "1 sample", "2 samples"
std::string counted(int64_t count, std::string_view noun);
/// "12.5"
std::string fixed(double value, int decimals);
/// "11.7 MB"
std::string byteSize(int64_t bytes);

} // namespace qc::tools
