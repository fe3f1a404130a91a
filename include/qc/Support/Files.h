// Reading files, and writing them so that a failure leaves what was there.
#pragma once

#include "qc/Support/Error.h"

#include <filesystem>
#include <memory>
#include <span>

namespace qc {

/// A file's bytes, mapped where that is faster than reading.
struct FileContents {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

Result<FileContents> readFile(const std::filesystem::path &path);

struct FileToWrite {
  std::filesystem::path path;
  std::string_view bytes;
};

/// Writes every file under a temporary name, and renames them only once all are whole. Missing
/// folders are made.
Status writeFiles(std::span<const FileToWrite> files);
Status writeFile(const std::filesystem::path &path, std::string_view bytes);

} // namespace qc
