#include "Parser.h"

#include "qc/Support/Limits.h"

#include <csignal>

namespace qc::tools {

Parser::Parser(Request &request, const std::string &tool, const std::string &purpose,
               const std::string &examples)
    : CommandLine(tool, purpose, examples), request_(request),
      model_(option("MODEL", "FILE.onnx", "The model", into(request.model))->required()) {
  request.tool = tool;
  flag("--json", "Print the results as JSON", request.json);
}

Option *Parser::output(const std::string &form, const std::string &help) {
  return option("-o,--output", form, help, into(request_.output));
}

void Parser::insteadOfModel(Option *alone, const Option *kept) {
  model_->required(false);
  for (const Option &other : options())
    if (&other != alone && &other != kept && other.takesValue() && other.name() != "--threads")
      alone->excludes(&other);
}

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

Option *Parser::sampleOptions(bool imagesNeedData) {
  section("Samples");
  Option *data = option("--data", "PATH", "A .npy, .npz, JPEG or PNG file, or a folder of them",
                        into(request_.data));
  flag("--stack", "Take each row of an array as a sample", request_.samples.stack)->needs(data);

  Option *preprocess = option(
      "--preprocess", "imagenet|unit|signed|raw", "How the model expects pixels to be normalized",
      [this](const std::string &name) { return bool(namedNormalization(preprocess_ = name)); });
  Option *mean = repeatable("--mean", "M[,M,M]", "Subtract these from pixels in 0..255",
                            into(images_.normalization.mean));
  Option *deviation =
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
  for (Option *imageOption : imageOptions_)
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

void Parser::threadsOption(const std::string &help) {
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
  for (const Option *imageOption : imageOptions_)
    if (imageOption->isGiven())
      refuse(imageOption->name() + " requires --preprocess, or --mean and --std");
}

void Parser::parse(Arguments arguments) {
  // A closed pipe and a file size limit become failed writes, here and in the tool's work.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  read(arguments);
  if (!request_.run.compile.device.empty() && request_.run.backend != "vulkan")
    refuse("--device requires --backend vulkan");
  finishImageOptions();
  request_.samples.states = request_.run.states;
}

} // namespace qc::tools
