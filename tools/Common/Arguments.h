// What each tool's command line asks for (docs/tools.md).
#pragma once

#include "qc/Backends/Library.h"
#include "qc/Backends/Runner.h"
#include "qc/Data/SampleFiles.h"
#include "qc/Onnx/Onnx.h"
#include "qc/Quantization/Quantizer.h"

namespace qc::tools {

/// What the tools have in common. A path that was not given is empty.
struct Request {
  std::string tool;
  std::string model;
  std::string output;
  std::string data;
  LoadOptions load;
  SampleOptions samples;
  RunOptions run;
  bool json = false;
};

struct ProfileRequest : Request {
  /// With --merge there is no model.
  std::vector<std::string> merged;
};

/// Its `output` is the page.
struct CompareRequest : Request {
  std::string quantized;
  std::string labels;
  /// The input that says which positions of an output count, by the output's name.
  std::map<std::string, std::string> masks;
  bool outputsOnly = false;
  bool allLayers = false;
};

struct QuantizeRequest : Request {
  std::string profile;
  QuantizeOptions quantize;
};

struct RunRequest : Request {
  std::string labels;
  std::string dump;          ///< "text", "dot" or empty.
  bool listsDevices = false; ///< Then there is no model.
  bool bench = false;
  bool perKernel = false; ///< Implies `bench`.
};

struct CompileRequest : Request {
  LibraryOptions library;
};

using Arguments = std::span<char *const>;

/// These end the process after --help and --version, and with status 2 for wrong usage.
ProfileRequest parseProfileRequest(Arguments arguments);
CompareRequest parseCompareRequest(Arguments arguments);
QuantizeRequest parseQuantizeRequest(Arguments arguments);
RunRequest parseRunRequest(Arguments arguments);
CompileRequest parseCompileRequest(Arguments arguments);

} // namespace qc::tools
