// The samples that --data names.
#pragma once

#include "Tool.h"

namespace qc::tools {

/// Notes the range of each input as samples pass, since a wrong normalization shows there first.
class Samples final : public SampleSource {
public:
  /// Also protects the files from the job's outputs.
  static Result<Samples> open(const Request &request, const Graph &graph, Job &job);

  Result<std::optional<Sample>> next() override;
  void rewind() override;
  int64_t expectedCount() const override { return files_->expectedCount(); }
  std::vector<std::filesystem::path> paths() const { return files_->paths(); }

  /// Adds the count and the ranges of the longest pass to the report.
  void report(Job &job) const;

private:
  struct InputRange {
    std::string name;
    double min = std::numeric_limits<double>::infinity();
    double max = -std::numeric_limits<double>::infinity();
  };

  std::unique_ptr<SampleFiles> files_;
  std::vector<InputRange> ranges_;
  int64_t position_ = 0;
  int64_t seen_ = 0;
};

/// How `request` turns images into samples, for a profile. Empty for arrays.
std::string imageRecipeOf(const Request &request);

} // namespace qc::tools
