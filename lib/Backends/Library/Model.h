// A compiled model, as its header and its C functions describe it.
#pragma once

#include "CPU/Target.h"
#include "qc/Graph/Lowering.h"
#include "qc/Kernel/ConstantPool.h"

namespace qc::cpu {

struct Port {
  std::string name;
  Type type;
};

/// The steps for one kind of processor.
struct Variant {
  Target target;
  std::string stepsSymbol; ///< Of its array of QcStep.
  int64_t stepCount = 0;
  int64_t scratchBytes = 0;
  std::string object; ///< Empty if there are no steps.
};

/// What a backend makes of a graph.
struct Contents {
  Signature signature;
  Shape sizes;
  int64_t arenaBytes;
  ConstantPool constants;
  /// The fastest comes first.
  std::vector<Variant> variants;
  /// With one, the launcher runs that in the place of the steps.
  std::vector<int64_t> vulkanImage;
};

struct Model {
  std::string name; ///< A C identifier.
  Platform platform;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  bool hasState;
  Contents contents;

  bool hasContexts() const { return platform.system != Platform::System::None; }
};

} // namespace qc::cpu
