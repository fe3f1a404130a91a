// Ties a profile to its model.
#include "qc/Quantization/Profile.h"

#include "qc/Support/Files.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/xxhash.h>

namespace qc {
namespace {

constexpr std::string_view filePrefix = "file-xxh3:";
constexpr std::string_view graphPrefix = "graph-xxh3:";

std::string hashOf(std::string_view bytes) {
  std::string digits = llvm::utohexstr(llvm::xxh3_64bits(llvm::StringRef(bytes)), true);
  return std::string(16 - digits.size(), '0') + digits;
}

} // namespace

Result<std::string> digestOfModelFile(const std::filesystem::path &path,
                                      const std::vector<std::filesystem::path> &dataFiles) {
  std::string hash = hashOf(QC_TRY(readFile(path)).bytes);
  for (const std::filesystem::path &dataFile : dataFiles)
    hash = hashOf(concat(hash, hashOf(QC_TRY(readFile(dataFile)).bytes)));
  return concat(filePrefix, hash);
}

std::string digestOfGraph(const Graph &graph) {
  // Shapes are left out, so that fixing free dimensions keeps the digest.
  std::string outline;
  for (const Node &node : graph.nodes()) {
    outline += concat("\n", graph.value(node.result()).name, " = ", node.op->name);
    for (ValueId operand : node.operands) {
      const Tensor *constant = graph.constant(operand);
      outline += ' ';
      outline += !constant ? graph.value(operand).name
                           : hashOf({reinterpret_cast<const char *>(constant->bytes().data()),
                                     constant->bytes().size()});
    }
    for (const std::shared_ptr<const Graph> &body : node.bodies)
      outline += concat(" ", digestOfGraph(*body));
  }
  return concat(graphPrefix, hashOf(outline));
}

std::string digestOfSampleFiles(const std::vector<std::filesystem::path> &paths) {
  std::string listing;
  std::error_code ignored; // Whoever reads the file reports it.
  for (const std::filesystem::path &path : paths)
    listing +=
        concat(path.filename().string(), "/", std::filesystem::file_size(path, ignored), "/");
  return hashOf(listing);
}

Status checkProfileIsFor(const Profile &profile, const Graph &graph,
                         const std::string &fileDigest) {
  const std::string &recorded = profile.modelDigest;
  std::string actual = recorded.starts_with(graphPrefix) ? digestOfGraph(graph) : fileDigest;
  if (recorded.empty() || actual.empty() || recorded == actual)
    return {};
  return invalidInput("the profile was made for another model: its digest is ", quote(recorded),
                      ", and this model's is ", quote(actual));
}

} // namespace qc
