// Every option of every tool. They share one file because CLI11 is slow to compile.
#include "Arguments.h"

#include "Readers.h"
#include "qc/Support/Limits.h"

#include <CLI/CLI.hpp>

#include <cmath>
#include <csignal>

namespace qc::tools {
namespace {

constexpr int wrongUsage = 2;

class Parser {
public:
  Parser(Request &request, const std::string &tool, const std::string &purpose,
         const std::string &examples)
      : request_(request), app_(purpose + "\n", tool) {
    request.tool = tool;
    app_.footer("Examples:\n" + examples);
    app_.get_formatter()->column_width(32);
    app_.set_help_flag("-h,--help", "Print this help");
    app_.set_version_flag("--version", tool + " " QC_VERSION, "Print the version");
    option("MODEL", "FILE.onnx", "The model", into(request.model))->required();
    flag("--json", "Print the results as JSON", request.json);
  }

  /// The options that follow are listed under `title`.
  void section(const std::string &title) { app_.option_defaults()->group(title); }

  CLI::Option *flag(const std::string &name, const std::string &help, bool &target) {
    return app_.add_flag(name, target, help)->option_text(" ");
  }

  CLI::Option *option(const std::string &name, const std::string &form, const std::string &help,
                      const Reader &reader) {
    auto readAll = [=](const CLI::results_t &values) {
      for (const std::string &value : values)
        if (!reader(value))
          throw CLI::ValidationError(name, concat("expected ", form, ", got ", quote(value)));
      return true;
    };
    return app_.add_option(name, CLI::callback_t(readAll), help)->option_text(form);
  }

  CLI::Option *repeatable(const std::string &name, const std::string &form, const std::string &help,
                          const Reader &reader) {
    return option(name, form, help, reader)->take_all();
  }

  template <typename T>
  CLI::Option *choice(const std::string &name, const std::string &help, T &target,
                      const std::vector<std::pair<std::string, T>> &choices) {
    std::string form;
    for (const auto &entry : choices)
      form += (form.empty() ? "" : "|") + entry.first;
    return option(name, form, help, [&target, choices](const std::string &text) {
      auto chosen = std::ranges::find(choices, text, &std::pair<std::string, T>::first);
      if (chosen != choices.end())
        target = chosen->second;
      return chosen != choices.end();
    });
  }

  CLI::Option *output(const std::string &form, const std::string &help) {
    return option("-o,--output", form, help, into(request_.output));
  }

  /// Makes `alone` a way to call the tool with no model, and no option for one but `kept`.
  void insteadOfModel(CLI::Option *alone, const CLI::Option *kept) {
    app_.get_option("MODEL")->required(false);
    for (CLI::Option *other : app_.get_options())
      if (other != alone && other != kept && other->get_expected_min() > 0 &&
          other->get_name() != "--threads")
        alone->excludes(other);
  }

  void modelOptions();
  CLI::Option *sampleOptions(bool imagesNeedData = true);
  void backendOption();
  /// --backend, and where it runs.
  void runningOptions();
  void cpuOption(std::string &target);
  void threadsOption(const std::string &help);

  void parse(Arguments arguments);
  [[noreturn]] void refuse(const std::string &reason) const;

private:
  void finishImageOptions();

  Request &request_;
  CLI::App app_;
  std::string preprocess_;
  ImageOptions images_;
  std::vector<CLI::Option *> imageOptions_;
};

void Parser::modelOptions() {
  LoadOptions &load = request_.load;
  section("Model");
  repeatable("--dim", "NAME=N|MIN..MAX", "Fix a free dimension, or give it a range",
             named([&load](const std::string &name, const std::string &value) {
               DimRange range;
               if (!readRange(value, range))
                 return false;
               if (range.lowest == range.highest)
                 return !load.ranges.contains(name) &&
                        load.dims.emplace(name, range.lowest).first->second == range.lowest;
               return !load.dims.contains(name) &&
                      load.ranges.emplace(name, range).first->second == range;
             }));
  repeatable("--shape", "INPUT=1x3x224x224", "Fix an input's whole shape",
             named([&load](const std::string &name, const std::string &value) {
               Extents sizes;
               return readExtents(value, sizes) &&
                      load.shapes.emplace(name, sizes).first->second == sizes;
             }));
  repeatable("--const", "INPUT=VALUE", "Turn an input into a constant",
             named([&load](const std::string &name, const std::string &value) {
               std::optional<Tensor> tensor = readConstant(value);
               return tensor && load.constants.emplace(name, *tensor).second;
             }));
  repeatable("--outputs", "TENSOR,...", "Cut the model at these tensors", into(load.outputs))
      ->delimiter(',');
  repeatable("--state", "OUTPUT=INPUT", "Feed an output back; each sample file is then a stream",
             named([this](const std::string &output, const std::string &input) {
               request_.run.states.push_back({output, input});
               return true;
             }));
}

CLI::Option *Parser::sampleOptions(bool imagesNeedData) {
  section("Samples");
  CLI::Option *data = option(
      "--data", "PATH", "A .npy, .npz, JPEG or PNG file, or a folder of them", into(request_.data));
  flag("--stack", "Take each row of an array as a sample", request_.samples.stack)->needs(data);

  CLI::Option *preprocess = option(
      "--preprocess", "imagenet|unit|signed|raw", "How the model expects pixels to be normalized",
      [this](const std::string &name) { return bool(namedNormalization(preprocess_ = name)); });
  CLI::Option *mean = repeatable("--mean", "M[,M,M]", "Subtract these from pixels in 0..255",
                                 into(images_.normalization.mean));
  CLI::Option *deviation =
      repeatable("--std", "S[,S,S]", "Then divide by these", into(images_.normalization.deviation));
  mean->delimiter(',')->needs(deviation)->excludes(preprocess);
  deviation->delimiter(',')->needs(mean);
  imageOptions_ = {
      preprocess,
      mean,
      flag("--bgr", "The model takes blue first", images_.bgr),
      option("--resize", "WxH", "The image size, where the model leaves it free",
             [this](const std::string &text) {
               Extents sides;
               if (readExtents(text, sides) && sides.size() == 2)
                 images_.size = ImageSize{sides[0], sides[1]};
               return images_.size.has_value();
             }),
      choice("--fit", "How other proportions are met (default: stretch)", images_.fit,
             {{"stretch", Fit::Stretch}, {"crop", Fit::Crop}, {"letterbox", Fit::Letterbox}}),
  };
  for (CLI::Option *imageOption : imageOptions_)
    if (imagesNeedData)
      imageOption->needs(data);
  return data;
}

void Parser::backendOption() {
  std::vector<std::pair<std::string, std::string>> choices;
  choices.reserve(builtInBackends.size());
  for (const char *name : builtInBackends)
    choices.emplace_back(name, name);
  choice("--backend", "What runs the model (default: " + request_.run.backend + ")",
         request_.run.backend, choices);
}

void Parser::cpuOption(std::string &target) {
  option("--cpu", "NAME", "One of LLVM's processor names (default: " + target + ")", into(target));
}

void Parser::threadsOption(const std::string &help = "How many threads (default: 0, all cores)") {
  option("--threads", concat("0..", limits::maxThreads), help, [this](const std::string &text) {
    int &threads = request_.run.compile.threads;
    return readNumber(text, threads) && threads >= 0 && threads <= limits::maxThreads;
  });
}

void Parser::runningOptions() {
  section("Running");
  backendOption();
  cpuOption(request_.run.compile.cpu);
  option("--device", "DEVICE", "For vulkan: a number or part of a name (default: the best)",
         into(request_.run.compile.device));
  threadsOption();
}

void Parser::finishImageOptions() {
  if (!preprocess_.empty())
    images_.normalization = namedNormalization(preprocess_, images_.bgr).take();
  if (!images_.normalization.mean.empty()) {
    request_.samples.images = images_;
    return;
  }
  for (const CLI::Option *imageOption : imageOptions_)
    if (imageOption->count() > 0)
      refuse(imageOption->get_name() + " requires --preprocess, or --mean and --std");
}

void Parser::parse(Arguments arguments) {
  // A closed pipe and a file size limit become failed writes, here and in the tool's work.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    app_.parse(static_cast<int>(arguments.size()), arguments.data());
  } catch (const CLI::Success &done) {
    std::exit(app_.exit(done));
  } catch (const CLI::ParseError &error) {
    refuse(error.what());
  }
  if (!request_.run.compile.device.empty() && request_.run.backend != "vulkan")
    refuse("--device requires --backend vulkan");
  finishImageOptions();
  request_.samples.states = request_.run.states;
}

void Parser::refuse(const std::string &reason) const {
  std::string line = reason;
  std::ranges::replace(line, '\n', ' ');
  std::cerr << request_.tool << ": error: " << line << " (see --help)\n";
  std::exit(wrongUsage);
}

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
  CLI::Option *output = parser.output("FILE.yaml", "Where the profile goes (required)")->required();
  CLI::Option *merge = parser
                           .repeatable("--merge", "FILE.yaml ...", "Join these profiles into one",
                                       into(request.merged))
                           ->allow_extra_args();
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
  CLI::Option *all =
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
  CLI::Option *profile = parser.option("--profile", "FILE.yaml",
                                       "Take ranges from here; --data then serves for all else",
                                       into(request.profile));

  QuantizeOptions &options = request.quantize;
  parser.section("Quantization");
  CLI::Option *schema = parser.choice(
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
  if (options.backend != "interpreter")
    request.run.backend = defaultBackend();
  if (options.exportFor == ExportTarget::TensorRt && schema->count() > 0 &&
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
  CLI::Option *output = parser.output("DIR", "Write DIR/SAMPLE.npz for each sample");
  CLI::Option *labels = parser.option(
      "--labels", "FILE.csv", "Print top-1 accuracy against file,label rows", into(request.labels));
  CLI::Option *bench =
      parser.flag("--bench", "Time the first sample, or generated inputs", request.bench);
  CLI::Option *perKernel =
      parser.flag("--per-kernel", "As --bench, and time each kernel too", request.perKernel);
  CLI::Option *dump = parser.choice("--dump", "Print the prepared graph and run nothing",
                                    request.dump, {{"text", "text"}, {"dot", "dot"}});
  CLI::Option *data = parser.sampleOptions();
  dump->excludes(output, labels, bench, perKernel, data);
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
