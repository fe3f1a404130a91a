// Saves what qc-run computes, one .npz file for each sample or stream.
#pragma once

#include "Common/Tool.h"
#include "qc/Data/Npz.h"

namespace qc::tools {

class ResultWriter {
public:
  ResultWriter(const RunRequest &request, Job &job) : request_(request), job_(job) {}

  /// The steps of a stream are stacked along a new first axis, without the states.
  Status add(const Sample &sample, std::vector<NamedTensor> results);
  /// Returns how many files there are.
  Result<int64_t> finish();

private:
  Status write(const std::string &name, const std::vector<NamedTensor> &results);
  Status writeStream();

  const RunRequest &request_;
  Job &job_;
  int64_t fileCount_ = 0;
  std::string stream_;
  std::vector<std::vector<NamedTensor>> steps_;
};

} // namespace qc::tools
