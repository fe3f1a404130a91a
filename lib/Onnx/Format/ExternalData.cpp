#include "Format/ExternalData.h"

#include <algorithm>
#include <charconv>

namespace qc::onnx {
namespace {

namespace fs = std::filesystem;

Result<uint64_t> byteCount(const ExternalData::Entries &entries, const std::string &key,
                           uint64_t fallback) {
  auto entry = entries.find(key);
  if (entry == entries.end())
    return fallback;
  const std::string &text = entry->second;
  uint64_t count = 0;
  auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (failure != std::errc() || end != text.data() + text.size())
    return invalidInput("external data ", key, " ", quote(text), " is not a number of bytes");
  return count;
}

bool isWithin(const fs::path &path, const fs::path &folder) {
  return !folder.empty() && std::ranges::mismatch(folder, path).in1 == folder.end();
}

} // namespace

Result<fs::path> ExternalData::resolve(const std::string &location) const {
  if (!model_)
    return unsupported("its data is in the file ", quote(location),
                       ", so the model must be loaded by its path");
  if (location.find('\0') != std::string::npos)
    return invalidInput("external data ", quote(location), " is not a file name");
  std::error_code ignored; // A failure gives an empty path, which holds nothing and lies nowhere.
  fs::path folder = fs::canonical(fs::absolute(*model_, ignored).parent_path(), ignored);
  fs::path path = fs::weakly_canonical(folder / location, ignored);
  // Download caches link both a model and its data into one folder elsewhere.
  fs::path linkedFolder = fs::canonical(*model_, ignored).parent_path();
  if (!isWithin((folder / location).lexically_normal(), folder) ||
      !(isWithin(path, folder) || isWithin(path, linkedFolder)))
    return invalidInput("external data ", quote(location), " is outside the model's folder");
  if (!fs::is_regular_file(path, ignored))
    return invalidInput("external data file ", quote(location), " is missing");
  return path;
}

Result<FileContents> ExternalData::find(const Entries &entries, int64_t defaultLength) {
  if (!entries.contains("location"))
    return invalidInput("its external data has no location");
  const std::string &location = entries.at("location");
  if (!files_.contains(location))
    files_.emplace(location, QC_TRY(readFile(QC_TRY(resolve(location)))));
  std::string_view bytes = files_.at(location).bytes;
  uint64_t offset = QC_TRY(byteCount(entries, "offset", 0));
  uint64_t length = QC_TRY(byteCount(entries, "length", defaultLength));
  if (offset > bytes.size() || length > bytes.size() - offset)
    return invalidInput("external data file ", quote(location), " is truncated: it has ",
                        bytes.size(), " bytes, and ", length, " are wanted at offset ", offset);
  return FileContents{bytes.substr(offset, length), files_.at(location).owner};
}

std::set<fs::path> ExternalData::paths() const {
  std::set<fs::path> paths;
  for (const auto &file : files_)
    paths.insert((model_->parent_path() / file.first).lexically_normal());
  return paths;
}

} // namespace qc::onnx
