#include "Tool.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <iomanip>

namespace qc::tools {
namespace {

volatile std::sig_atomic_t pendingSignal = 0;

class ProgressBar {
public:
  ~ProgressBar() {
    if (!stage_.empty())
      std::fputs("\r\x1b[K", stderr);
  }

  void draw(std::string_view stage, int64_t done, int64_t total) {
    using namespace std::chrono;
    if (stage == stage_ && steady_clock::now() - drawn_ < 100ms)
      return;
    stage_ = stage;
    drawn_ = steady_clock::now();
    constexpr int64_t width = 30;
    std::string bar = "...";
    if (total > 0) {
      int64_t filled = std::min(done, total) * width / total;
      bar = concat(" [", std::string(filled, '#'), std::string(width - filled, ' '), "] ", done,
                   "/", total);
    }
    std::fputs(concat("\r", stage, bar, "\x1b[K").c_str(), stderr);
  }

private:
  std::string stage_;
  std::chrono::steady_clock::time_point drawn_;
};

/// Whether a report on standard output would land inside the file at `path`.
bool sharesStandardOutput(const std::string &path) {
  struct stat file{}, output{};
  return ::stat(path.c_str(), &file) == 0 && ::fstat(STDOUT_FILENO, &output) == 0 &&
         file.st_dev == output.st_dev && file.st_ino == output.st_ino && !S_ISCHR(file.st_mode);
}

Status printReport(const Request &request, const Job &job) {
  // Users' names need not be UTF-8.
  std::string report =
      request.json ? job.json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n" : job.text;
  std::FILE *stream = sharesStandardOutput(request.output) ? stderr : stdout;
  bool printed = std::fwrite(report.data(), 1, report.size(), stream) == report.size() &&
                 std::fflush(stream) == 0;
  // A reader that leaves early, as `head` does, has what it wanted.
  if (!printed && errno != EPIPE)
    return systemError("cannot print the results: ", std::generic_category().message(errno));
  return {};
}

/// Each output that is held open needs no name until the end, and qc-run has one for each sample.
void allowManyOpenFiles() {
  if (rlimit limit{}; ::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &limit);
  }
}

Status perform(const Request &request, const std::function<Status(Job &)> &work) {
  allowManyOpenFiles();
  Job job;
  {
    ProgressBar bar;
    job.progress = [&bar, isShown = ::isatty(STDERR_FILENO)](std::string_view stage, int64_t done,
                                                             int64_t total) {
      if (isShown)
        bar.draw(stage, done, total);
      return true;
    };
    QC_TRY(work(job));
  }
  deferInterrupts();
  QC_TRY(checkInterrupt());
  QC_TRY(printReport(request, job));
  return job.outputs.commit();
}

} // namespace

void addKey(Json &object, const std::string &key, Json value) {
  if (object.is_null())
    object = Json::object();
  object.get_ref<Json::object_t &>().emplace_back(key, std::move(value));
}

double jsonDecibels(double ratio) { return std::clamp(ratio, -999.0, 999.0); }

int runTool(const Request &request, const std::function<Status(Job &)> &work) {
  Status outcome;
  try {
    outcome = guardMemory([&] { return perform(request, work); });
  } catch (const std::exception &exception) {
    outcome = internalError(exception.what());
  }
  // Shells stop a loop only if the tool dies of the signal itself.
  if (pendingSignal != 0)
    std::raise(pendingSignal);
  if (outcome)
    return 0;
  std::fputs(concat(request.tool, ": error: ", outcome.error().message, "\n").c_str(), stderr);
  return 1;
}

Result<Model> loadModel(const Request &request, Job &job) {
  int64_t size = 0;
  auto noteFile = [&](const std::filesystem::path &path) {
    job.outputs.protect(path);
    struct stat status{};
    size += ::stat(path.c_str(), &status) == 0 ? status.st_size : 0;
  };
  noteFile(request.model);
  LoadOptions options = request.load;
  std::vector<std::filesystem::path> dataFiles;
  options.onExternalFile = [&](const auto &path) { noteFile(dataFiles.emplace_back(path)); };
  job.progress("Loading", 0, 0);
  Graph graph = QC_TRY(loadOnnx(request.model, options));
  return Model{std::move(graph), size, dataFiles};
}

void deferInterrupts() {
  for (int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    ::sigaction(signal, nullptr, &action);
    if (action.sa_handler == SIG_IGN || pendingSignal != 0)
      continue;
    action.sa_handler = [](int caught) { pendingSignal = caught; };
    action.sa_flags = SA_RESETHAND | SA_RESTART;
    ::sigaction(signal, &action, nullptr);
  }
}

Status checkInterrupt() { return pendingSignal != 0 ? systemError("interrupted") : Status(); }

Status requireFixedSizes(const std::set<std::string> &freeDims, std::string_view purpose,
                         std::string_view choices) {
  if (freeDims.empty())
    return {};
  std::string options;
  for (const std::string &name : freeDims)
    options += " --dim " + quote(name + "=N");
  return invalidInput(purpose, " needs to know the free dimensions: pass", options, " with ",
                      choices, " for N, or --shape");
}

void reportHostNodes(const std::vector<std::string> &nodes, Job &job) {
  for (const std::string &node : nodes)
    job.line("On the host: ", node, " waits for the device to decide what runs next");
  job.json["host_nodes"] = nodes;
}

std::string counted(int64_t count, std::string_view noun) {
  return concat(count, " ", noun, count == 1 ? "" : "s");
}

std::string fixed(double value, int decimals) {
  return concat(std::fixed, std::setprecision(decimals), value);
}

std::string byteSize(int64_t bytes) {
  return bytes < 1'000'000 ? fixed(bytes / 1e3, 1) + " kB" : fixed(bytes / 1e6, 1) + " MB";
}

} // namespace qc::tools
