// A command line with the options that the tools have in common.
#pragma once

#include "Arguments.h"
#include "CommandLine.h"

namespace qc::tools {

class Parser : public CommandLine {
public:
  Parser(Request &request, const std::string &tool, const std::string &purpose,
         const std::string &examples);

  Option *output(const std::string &form, const std::string &help);
  /// Makes `alone` a way to call the tool with no model, and no option for one but `kept`.
  void insteadOfModel(Option *alone, const Option *kept);

  void modelOptions();
  /// Returns --data.
  Option *sampleOptions(bool imagesNeedData = true);
  void backendOption();
  /// --backend, and where it runs.
  void runningOptions();
  void cpuOption(std::string &target);
  void threadsOption(const std::string &help = "How many threads (default: 0, all cores)");

  void parse(Arguments arguments);

private:
  void finishImageOptions();

  Request &request_;
  Option *model_;
  std::string preprocess_;
  ImageOptions images_;
  std::vector<Option *> imageOptions_;
};

} // namespace qc::tools
