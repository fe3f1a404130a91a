// What a backend provides, and the registry that finds one by name.
#pragma once

#include "qc/Graph/Graph.h"

namespace qc {

struct CompileOptions {
  /// 0 means every core that the process may use.
  int threads = 0;
  /// One of LLVM's processor names, or "native".
  std::string cpu = "native";
  /// Names of float32 inputs and node results that each run shows to its Observer.
  std::vector<std::string> observed;
};

/// A float32 tensor where a backend keeps it, in whatever order and with whatever gaps it chose.
struct TensorView {
  const float *data; ///< The element at index zero.
  Extents extents;
  Extents strides; ///< In elements.
};

/// Called on the running thread, once a run for each of CompileOptions::observed that has elements,
/// with its position in that list. The view ends with the call.
using Observer = std::function<void(size_t position, const TensorView &)>;

/// A compiled graph. It has one caller at a time.
class Executable {
public:
  virtual ~Executable() = default;
  /// The buffers are dense, in the graph's order and types, and do not overlap.
  virtual Status run(std::span<const void *const> inputs, std::span<void *const> outputs,
                     const Observer &observer) = 0;
};

class Backend {
public:
  virtual ~Backend() = default;
  /// `graph` has no free dimensions. The executable does not refer to it.
  virtual Result<std::unique_ptr<Executable>> compile(const Graph &graph,
                                                      const CompileOptions &options) const = 0;
};

/// "cpu" and "interpreter" are always registered.
Status registerBackend(const std::string &name, std::shared_ptr<const Backend> backend);
Result<std::shared_ptr<const Backend>> findBackend(const std::string &name);
std::vector<std::string> backendNames();

} // namespace qc
