// What a backend provides, and the registry that finds one by name.
#pragma once

#include "qc/Graph/States.h"

#include <array>

namespace qc {

struct CompileOptions {
  /// 0 means every core that the process may use.
  int threads = 0;
  /// One of LLVM's processor names, or "native".
  std::string cpu = "native";
  /// Names of float32 inputs and node results, of the graph or its bodies, that each run shows to
  /// its Observer.
  std::vector<std::string> observed;
  /// Gives an all-float model the same bits on every machine, as a quantized one always has.
  bool isReproducible = false;
  /// For a backend with several devices: one's number or a part of its name. Empty takes the best.
  std::string device;
};

/// A float32 tensor where a backend keeps it, in whatever order and with whatever gaps it chose.
struct TensorView {
  const float *data; ///< The element at index zero.
  Extents extents;
  Extents strides; ///< In elements.
};

/// Called on the running thread each time one of CompileOptions::observed is computed and has
/// elements, with its position in that list. The view ends with the call.
using Observer = std::function<void(size_t position, const TensorView &)>;

/// What one kernel of a compiled graph took in one run.
struct KernelTime {
  /// The tensors of the graph that it computes or helps to compute, in order. Fusion gives a kernel
  /// several, and several kernels may work on one.
  std::vector<std::string> results;
  std::string algorithm;
  /// These add up over the rounds of a loop, and are zero in a branch that is not taken.
  int64_t multiplyAdds = 0;
  double seconds = 0;
};

struct Placing {
  std::string device;
  std::vector<std::string> hostNodes;
};

/// A compiled graph. It has one caller at a time.
class Executable {
public:
  virtual ~Executable() = default;
  /// The buffers are dense, in the graph's order and types, and do not overlap. `sizes` holds the
  /// free dimensions of the inputs, and receives those that depend on data. An output with such a
  /// dimension needs room for its upper bound. The error is Unsupported if the sizes alone are at
  /// fault, since code for just these sizes may then serve.
  virtual Status run(std::span<const void *const> inputs, std::span<void *const> outputs,
                     DimBindings &sizes, const Observer &observer) = 0;
  /// run(), which also times each kernel. Each call lists the same kernels.
  virtual Result<std::vector<KernelTime>> runTimed(std::span<const void *const>,
                                                   std::span<void *const>, DimBindings &) {
    return unsupported("this backend does not time its kernels");
  }
  /// For a backend with a device: its name, and each node that needs the host during a run.
  virtual Placing placing() const { return {}; }
  /// Another executable on the same code and weights, to run beside this one, which may be running
  /// now and is destroyed last. With null, threads take turns on those that there are.
  virtual std::unique_ptr<Executable> share() const { return nullptr; }
};

/// How a backend can run a node on quantized values.
enum class Support {
  Direct,
  /// A function of one value with 8-bit codes, as a table of its results.
  Lookup,
  /// A FullyConnected or a Conv, as a MatMul and a sum with its bias.
  Lowered,
  /// Only in float.
  None,
};

class Backend {
public:
  virtual ~Backend() = default;
  /// Each free dimension of `graph` has a range. The executable does not refer to it. Several
  /// threads may call this at once.
  virtual Result<std::unique_ptr<Executable>> compile(const Graph &graph,
                                                      const CompileOptions &options) const = 0;
  /// For a node whose values have, or are about to get, codes of the given kind.
  virtual Support support(const Graph &, const Node &, ElemKind) const { return Support::Direct; }
};

/// These are registered from the start, unless the build has switched them off.
inline constexpr std::array builtInBackends = {"cpu", "interpreter", "vulkan"};
/// The first of them that this build has.
std::string defaultBackend();

Status registerBackend(const std::string &name, std::shared_ptr<const Backend> backend);
Result<std::shared_ptr<const Backend>> findBackend(const std::string &name);
/// To ask for its support(). This also knows the backends that are switched off, so that every
/// build quantizes alike.
Result<std::shared_ptr<const Backend>> findTargetBackend(const std::string &name);
/// Those that findBackend() gives.
std::vector<std::string> backendNames();

} // namespace qc
