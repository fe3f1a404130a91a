// Ties a profile to the model that a command line describes.
#pragma once

#include "Arguments.h"
#include "qc/Quantization/Profile.h"

namespace qc::tools {

/// --const counts, since it changes what the tensors hold and can choose between branches.
inline Result<std::string> digestOf(const Request &request,
                                    const std::vector<std::filesystem::path> &dataFiles) {
  std::string digest = QC_TRY(digestOfModelFile(request.model, dataFiles));
  for (const auto &[name, value] : request.load.constants)
    digest += concat(" --const ", name, "=", join(value.toVector<double>(), ","));
  return digest;
}

} // namespace qc::tools
