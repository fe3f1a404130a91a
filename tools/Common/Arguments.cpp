// The options that each tool has of its own.
#include "Arguments.h"

#include "Parser.h"

#include <cmath>

namespace qc::tools {
namespace {

void addTargetOptions(Parser &parser, QuantizeRequest &request) {
  QuantizeOptions &options = request.quantize;
  parser.section("Target");
  request.run.backend = options.backend;
  parser.backendOption();
  parser.cpuOption(options.cpu);
  parser.choice("--export-for", "Shape the file for another runtime's integer kernels",
                options.exportFor,
                {{"onnxruntime", ExportTarget::OnnxRuntime},
                 {"openvino", ExportTarget::OpenVino},
                 {"tensorrt", ExportTarget::TensorRt}});
  parser.repeatable("--io-type", "NAME=uint8|int8|pixels",
                    "Let an input or an output hold codes, or an input an image's bytes",
                    named([&options](const std::string &name, const std::string &value) {
                      const std::map<std::string, IoType> types = {{"uint8", IoType::UInt8},
                                                                   {"int8", IoType::Int8},
                                                                   {"pixels", IoType::Pixels}};
                      return types.contains(value) &&
                             options.ioTypes.emplace(name, types.at(value)).first->second ==
                                 types.at(value);
                    }));
}

void finishPixelOptions(const Parser &parser, QuantizeRequest &request) {
  const std::optional<ImageOptions> &images = request.samples.images;
  bool takesPixels = std::ranges::any_of(
      request.quantize.ioTypes, [](const auto &entry) { return entry.second == IoType::Pixels; });
  if (takesPixels && !images)
    parser.refuse("--io-type NAME=pixels requires --preprocess, or --mean and --std");
  if (images && !takesPixels && request.data.empty())
    parser.refuse("a normalization requires --data or --io-type NAME=pixels");
  if (takesPixels)
    request.quantize.pixels = {images->normalization, images->bgr};
  request.samples.imagesAreOptional = takesPixels;
}

} // namespace

ProfileRequest parseProfileRequest(Arguments arguments) {
  ProfileRequest request;
  Parser parser(request, "qc-profile",
                "Runs a float model on samples and records what its tensors hold.",
                "  qc-profile model.onnx --data photos --preprocess imagenet -o profile.yaml\n"
                "  qc-profile model.onnx --data samples --shard 1/2 -o part1.yaml\n"
                "  qc-profile --merge part1.yaml part2.yaml -o profile.yaml");
  Option *output = parser.output("FILE.yaml", "Where the profile goes (required)")->required();
  Option *merge = parser
                      .repeatable("--merge", "FILE.yaml ...", "Join these profiles into one",
                                  into(request.merged))
                      ->takesSeveral();
  parser.sampleOptions();
  parser.option("--shard", "I/N", "Take only the Ith of N parts of the samples, from 1",
                [&request](std::string_view text) {
                  Shard &shard = request.samples.shard;
                  size_t slash = text.find('/');
                  return slash != std::string::npos &&
                         readNumber(text.substr(0, slash), shard.index) &&
                         readNumber(text.substr(slash + 1), shard.count) && shard.isValid();
                });
  parser.modelOptions();
  parser.runningOptions();
  parser.insteadOfModel(merge, output);
  parser.parse(arguments);
  if (request.merged.empty() && (request.model.empty() || request.data.empty()))
    parser.refuse(request.model.empty() ? "MODEL or --merge is required" : "--data is required");
  return request;
}

CompareRequest parseCompareRequest(Arguments arguments) {
  CompareRequest request;
  Parser parser(request, "qc-compare", "Shows where a quantized model departs from the float one.",
                "  qc-compare model.onnx int8.onnx --data samples --html report.html\n"
                "  qc-compare bert.onnx int8.onnx --data sentences --mask hidden=attention_mask");
  parser.option("QUANTIZED", "FILE.onnx", "Its quantized form", into(request.quantized))
      ->required();
  parser.option("--html", "REPORT.html", "Also write a page with charts", into(request.output));
  parser.option("--labels", "FILE.csv", "Give top-1 accuracy against file,label rows",
                into(request.labels));
  parser.repeatable("--mask", "OUTPUT=INPUT", "Count an output only where this input is not 0",
                    named([&request](const std::string &output, const std::string &input) {
                      return request.masks.emplace(output, input).first->second == input;
                    }));
  Option *all =
      parser.flag("--all-layers", "List every layer, and not only the 20 worst", request.allLayers);
  parser.flag("--outputs-only", "Leave out the layers, which is faster", request.outputsOnly)
      ->excludes(all);
  parser.sampleOptions()->required();
  parser.modelOptions();
  parser.runningOptions();
  parser.parse(arguments);
  return request;
}

QuantizeRequest parseQuantizeRequest(Arguments arguments) {
  QuantizeRequest request;
  Parser parser(request, "qc-quantize", "Turns a float model into an int8 one, in standard ONNX.",
                "  qc-quantize model.onnx --data photos --preprocess imagenet -o int8.onnx\n"
                "  qc-quantize model.onnx --profile profile.yaml --schema symmetric -o int8.onnx");
  parser.output("FILE.onnx", "Where the quantized model goes (required)")->required();
  Option *profile = parser.option("--profile", "FILE.yaml",
                                  "Take ranges from here; --data then serves for all else",
                                  into(request.profile));

  QuantizeOptions &options = request.quantize;
  parser.section("Quantization");
  Option *schema = parser.choice(
      "--schema", "How activations' codes cover a range (default: asymmetric)", options.schema,
      {{"asymmetric", Schema::Asymmetric},
       {"symmetric", Schema::Symmetric},
       {"symmetric-unsigned", Schema::SymmetricUnsigned},
       {"power-of-two", Schema::PowerOfTwo}});
  parser.choice("--precision", "Of activations (default: int8)", options.activationBits,
                {{"int8", 8}, {"int16", 16}});
  parser.choice("--weight-precision", "int4 is for matrix products and tables (default: int8)",
                options.weightBits, {{"int4", 4}, {"int8", 8}, {"int16", 16}});
  parser.choice("--bias-precision", "int32 (default), or that of activations", options.biasBits,
                {{"int8", 8}, {"int16", 16}, {"int32", 32}});
  parser.choice("--granularity", "Which weights share a scale (default: channel)",
                options.granularity,
                {{"tensor", Granularity::Tensor},
                 {"group", Granularity::Group},
                 {"channel", Granularity::Channel}});
  parser.choice("--calibration", "How much of a range is kept (default: auto)", options.calibration,
                {{"auto", Calibration::Auto},
                 {"minmax", Calibration::MinMax},
                 {"kl", Calibration::Kl},
                 {"percentile", Calibration::Percentile},
                 {"mse", Calibration::Mse}});
  parser
      .repeatable("--keep-float", "NAME_GLOB|op:KIND,...", "Leave these nodes in float",
                  into(options.keepFloat))
      ->delimiter(',');
  parser.flag("--require-all", "Quantize every other node too, or fail", options.requireAll);
  parser.option("--min-sqnr", "DB", "Give products more bits until each output has this fidelity",
                [&options](const std::string &text) {
                  return readNumber(text, options.minSqnr.emplace()) &&
                         std::isfinite(*options.minSqnr);
                });
  parser.flag("--dynamic", "Scale each input row at run time; needs no samples", options.isDynamic)
      ->excludes(profile);
  parser.option("--block-size", "N", "How many int4 weights share a scale (default: 32)",
                [&options](const std::string &text) {
                  return readNumber(text, options.blockSize) && options.blockSize > 0;
                });

  addTargetOptions(parser, request);

  parser.sampleOptions(/*imagesNeedData=*/false);
  parser.modelOptions();
  parser.section("Running");
  parser.threadsOption();
  parser.parse(arguments);
  options.states = request.run.states;
  options.backend = request.run.backend;
  // The samples run where the float model does best.
  if (options.backend != "interpreter" || !findBackend(options.backend))
    request.run.backend = defaultBackend();
  if (options.exportFor == ExportTarget::TensorRt && schema->isGiven() &&
      options.schema == Schema::Asymmetric)
    parser.refuse("--export-for tensorrt excludes --schema asymmetric");
  finishPixelOptions(parser, request);
  if (request.data.empty() && request.profile.empty() && !options.isDynamic)
    parser.refuse("--data, --profile or --dynamic is required");
  return request;
}

RunRequest parseRunRequest(Arguments arguments) {
  RunRequest request;
  request.samples.allowNonFinite = true;
  Parser parser(request, "qc-run", "Runs a float or quantized model.",
                "  qc-run int8.onnx --data samples -o results\n"
                "  qc-run int8.onnx --data photos --preprocess imagenet --labels labels.csv\n"
                "  qc-run int8.onnx --bench --threads 1");
  Option *output = parser.output("DIR", "Write DIR/SAMPLE.npz for each sample");
  Option *labels = parser.option(
      "--labels", "FILE.csv", "Print top-1 accuracy against file,label rows", into(request.labels));
  Option *bench =
      parser.flag("--bench", "Time the first sample, or generated inputs", request.bench);
  Option *perKernel =
      parser.flag("--per-kernel", "As --bench, and time each kernel too", request.perKernel);
  Option *dump = parser.choice("--dump", "Print the prepared graph and run nothing", request.dump,
                               {{"text", "text"}, {"dot", "dot"}});
  Option *data = parser.sampleOptions();
  for (const Option *running : {output, labels, bench, perKernel, data})
    dump->excludes(running);
  parser.modelOptions();
  parser.runningOptions();
  output->needs(data);
  labels->needs(data);
  parser.insteadOfModel(
      parser.flag("--list-devices", "List Vulkan's devices", request.listsDevices), nullptr);
  parser.parse(arguments);
  if (request.listsDevices)
    return request;
  if (request.model.empty())
    parser.refuse("MODEL is required");
  request.bench |= request.perKernel;
  if (request.data.empty() && !request.bench && request.dump.empty())
    parser.refuse("--data, --bench or --dump is required");
  return request;
}

CompileRequest parseCompileRequest(Arguments arguments) {
  CompileRequest request;
  Parser parser(request, "qc-compile", "Compiles a model to a C library with the weights inside.",
                "  qc-compile int8.onnx --dim batch=1 --name net -o compiled");
  parser.output("DIR", "Where NAME.h, libNAME.a and libNAME.so go (required)")->required();
  parser.option("--name", "NAME", "Starts every name in the C interface (default: net)",
                into(request.library.name));
  parser.modelOptions();
  parser.section("Target");
  parser.choice("--backend", "What runs the model (default: cpu)", request.library.backend,
                {{"cpu", "cpu"}, {"vulkan", "vulkan"}});
  parser.option("--target", "TRIPLE",
                "x86_64-linux-gnu (the default), aarch64-linux-gnu, arm-linux-gnueabihf, "
                "aarch64-linux-android, x86_64-linux-android, arm-none-eabi or arm-none-eabihf",
                into(request.library.target));
  parser
      .repeatable("--cpu", "NAME,...",
                  "LLVM's names of the processors that get a variant (default: enough for any)",
                  into(request.library.cpus))
      ->delimiter(',');
  parser.option("--sysroot", "DIR", "The root of the target's files, for its C library",
                into(request.library.sysroot));
  parser.threadsOption("1 compiles on one thread. NAME_create chooses those of a run");
  parser.parse(arguments);
  request.library.states = request.run.states;
  request.library.threads = request.run.compile.threads;
  return request;
}

} // namespace qc::tools
