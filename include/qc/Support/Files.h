// Reading files, and writing them so that a failure leaves what was there.
#pragma once

#include "qc/Support/Error.h"

#include <filesystem>
#include <memory>
#include <set>
#include <span>
#include <vector>

namespace qc {

/// A file's bytes, mapped where that is faster than reading.
struct FileContents {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

/// An error names the file.
Result<FileContents> readFile(const std::filesystem::path &path);

/// Puts the quoted path in front of the message, if there is one.
template <typename T>
Result<T> inFile(const std::filesystem::path &path, Result<T> result) {
  return result ? std::move(result) : std::move(result).within(quote(path.string()));
}

/// Files that appear together and whole, or not at all. Until commit() they have no name, so not
/// even a kill leaves them behind. Where the file system or the limit on open files forbids that,
/// they have a hidden one. Without that call, they and the folders made for them are removed.
///
/// A symbolic link is written through, and a replaced file keeps its permissions. A device, a pipe
/// or /dev/stdout cannot be replaced, so it gets its bytes at once.
class OutputFiles {
public:
  OutputFiles() = default;
  OutputFiles(const OutputFiles &) = delete;
  OutputFiles &operator=(const OutputFiles &) = delete;
  ~OutputFiles();

  /// Refuses outputs that would replace `input`, under whatever name.
  void protect(const std::filesystem::path &input);
  /// The refusals of add() that can be told early, before time is spent on the contents.
  Status check(const std::filesystem::path &path) const;
  /// Missing folders are made.
  Status add(const std::filesystem::path &path, std::string_view bytes);
  Status commit();

private:
  struct Staged {
    std::filesystem::path target, temporary;
    /// Holds the file while it has no name, and is otherwise -1.
    int descriptor;
  };

  bool makeFolders(const std::filesystem::path &folder);
  Status giveNames();

  std::set<std::pair<uint64_t, uint64_t>> protected_; // By device and inode.
  std::vector<Staged> staged_;
  std::vector<std::filesystem::path> madeFolders_; // Outermost first.
};

struct FileToWrite {
  std::filesystem::path path;
  std::string_view bytes;
};

/// Through one OutputFiles.
Status writeFiles(std::span<const FileToWrite> files);
Status writeFile(const std::filesystem::path &path, std::string_view bytes);

} // namespace qc
