#include "qc/Support/Files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>

namespace fs = std::filesystem;

namespace qc {
namespace {

/// Below this size, copying a file is faster than mapping it.
constexpr int64_t smallestMappedSize = 1 << 20;

Error failure(std::string_view action, const fs::path &path, int code = errno) {
  return systemError("cannot ", action, " ", quote(path.string()), ": ",
                     std::generic_category().message(code));
}

class Descriptor {
public:
  Descriptor(const fs::path &path, int flags)
      : number_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  Descriptor(const Descriptor &) = delete;
  Descriptor &operator=(const Descriptor &) = delete;
  ~Descriptor() { close(); }

  bool isOpen() const { return number_ >= 0; }
  int number() const { return number_; }
  int release() { return std::exchange(number_, -1); }
  /// Network file systems report a failed write only here.
  bool close() { return isOpen() && ::close(std::exchange(number_, -1)) == 0; }

private:
  int number_;
};

std::optional<struct stat> statusOf(const fs::path &path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? std::optional(status) : std::nullopt;
}

Result<FileContents> readToEnd(const Descriptor &file, const fs::path &path, size_t expectedSize) {
  auto bytes = std::make_shared<std::string>(expectedSize + 1, '\0');
  size_t filled = 0;
  while (ssize_t count = ::read(file.number(), bytes->data() + filled, bytes->size() - filled)) {
    if (count < 0 && errno != EINTR)
      return failure("read", path);
    filled += std::max<ssize_t>(count, 0);
    if (filled == bytes->size())
      bytes->resize(2 * filled);
  }
  bytes->resize(filled);
  return FileContents{*bytes, bytes};
}

Status writeAll(const Descriptor &file, const fs::path &path, std::string_view bytes) {
  while (file.isOpen() && !bytes.empty()) {
    ssize_t count = ::write(file.number(), bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR)
      return failure("write", path);
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return {};
}

Status writeAndClose(Descriptor &file, const fs::path &path, std::string_view bytes) {
  QC_TRY(writeAll(file, path, bytes));
  return file.close() ? Status() : failure("write", path);
}

std::string linkTo(int descriptor) { return concat("/proc/self/fd/", descriptor); }

/// A file with no name must stay open, so half of the descriptors are left to the host. It gets its
/// name through /proc.
bool canStayUnnamed(const Descriptor &file) {
  rlimit limit{};
  return file.isOpen() && ::getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
         file.number() < limit.rlim_cur / 2 && ::access(linkTo(file.number()).c_str(), F_OK) == 0;
}

/// Where a chain of symbolic links ends, whether or not a file is there. Nothing if it passes
/// through /proc, as /dev/stdout does: such a link stands for an open file, not for a name.
std::optional<fs::path> followLinks(fs::path path) {
  std::error_code ignored;
  while (fs::is_symlink(path, ignored)) {
    fs::path folder = fs::canonical(fs::absolute(path, ignored).parent_path(), ignored);
    if (folder.string().starts_with("/proc/"))
      return std::nullopt;
    path = folder / fs::read_symlink(path, ignored);
  }
  return path;
}

/// Hidden and with no known extension, so that nothing takes it for a result or a sample.
fs::path temporaryBeside(const fs::path &target) {
  thread_local std::mt19937_64 engine(std::random_device{}());
  return target.parent_path() / concat(".qc-", std::hex, engine(), "-", ::getpid(), ".tmp");
}

} // namespace

Result<FileContents> readFile(const fs::path &path) {
  Descriptor file(path, O_RDONLY);
  struct stat status{};
  if (!file.isOpen() || ::fstat(file.number(), &status) != 0)
    return failure("read", path);
  size_t size = S_ISREG(status.st_mode) ? status.st_size : 0;
  if (size < smallestMappedSize)
    return guardMemory([&] { return readToEnd(file, path, size); });

  void *mapping = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (mapping == MAP_FAILED)
    return failure("read", path);
  return FileContents{
      {static_cast<const char *>(mapping), size},
      std::shared_ptr<void>(mapping, [size](void *start) { ::munmap(start, size); })};
}

OutputFiles::~OutputFiles() {
  for (const Staged &file : staged_)
    if (file.descriptor >= 0)
      ::close(file.descriptor);
    else
      ::unlink(file.temporary.c_str());
  for (; !madeFolders_.empty(); madeFolders_.pop_back())
    ::rmdir(madeFolders_.back().c_str());
}

void OutputFiles::protect(const fs::path &input) {
  if (auto status = statusOf(input); status && S_ISREG(status->st_mode))
    protected_.emplace(status->st_dev, status->st_ino);
}

Status OutputFiles::check(const fs::path &path) const {
  std::optional<struct stat> status = statusOf(path);
  if (!status && (errno != ENOENT || path.empty()))
    return failure("write", path);
  if (!path.has_filename() || (status && S_ISDIR(status->st_mode)))
    return failure("write", path, EISDIR);
  if (status && protected_.contains({status->st_dev, status->st_ino}))
    return invalidInput(quote(path.string()), " is an input, and the output would replace it");
  // Renaming would get past a read-only file's protection.
  if (status && ::access(path.c_str(), W_OK) != 0)
    return failure("write", path);
  return {};
}

// A folder that cannot be made is left in errno, for the caller to report.
bool OutputFiles::makeFolders(const fs::path &folder) {
  fs::path prefix;
  for (const fs::path &part : folder) {
    prefix /= part;
    if (statusOf(prefix))
      continue;
    if (::mkdir(prefix.c_str(), 0777) == 0)
      madeFolders_.push_back(prefix);
    else if (errno != EEXIST)
      return false;
  }
  return true;
}

Status OutputFiles::add(const fs::path &path, std::string_view bytes) {
  if (!makeFolders(path.parent_path()))
    return failure("write", path);
  QC_TRY(check(path)); // This also refuses a loop of links.
  std::optional<struct stat> existing = statusOf(path);
  std::optional<fs::path> target = followLinks(path);
  if (!target || (existing && !S_ISREG(existing->st_mode))) {
    Descriptor stream(path, O_WRONLY | O_APPEND);
    return writeAndClose(stream, path, bytes);
  }

  auto keepPermissions = [&](const Descriptor &file) {
    if (existing && file.isOpen())
      ::fchmod(file.number(), existing->st_mode & 0777);
  };
  fs::path temporary = temporaryBeside(*target);
  if (Descriptor file(temporary.parent_path() / ".", O_WRONLY | O_TMPFILE); canStayUnnamed(file)) {
    keepPermissions(file);
    QC_TRY(writeAll(file, path, bytes));
    staged_.push_back({*target, temporary, file.release()});
    return {};
  }
  Descriptor file(temporary, O_WRONLY | O_CREAT | O_EXCL);
  keepPermissions(file);
  Status written = writeAndClose(file, path, bytes);
  if (written)
    staged_.push_back({*target, temporary, -1});
  else
    ::unlink(temporary.c_str());
  return written;
}

// A link cannot replace a file, so each gets its hidden name first.
Status OutputFiles::giveNames() {
  for (auto &[target, temporary, descriptor] : staged_)
    if (descriptor >= 0 && (::linkat(AT_FDCWD, linkTo(descriptor).c_str(), AT_FDCWD,
                                     temporary.c_str(), AT_SYMLINK_FOLLOW) != 0 ||
                            ::close(std::exchange(descriptor, -1)) != 0))
      return failure("write", target);
  return {};
}

Status OutputFiles::commit() {
  QC_TRY(giveNames());
  // A second link keeps each old file, so that one failed rename can undo those before it.
  struct Replaced {
    fs::path target, backup;
    bool existed;
  };
  std::vector<Replaced> replaced;
  Status outcome;
  for (const auto &[target, temporary, descriptor] : staged_) {
    fs::path backup = temporaryBeside(target);
    bool existed = ::link(target.c_str(), backup.c_str()) == 0 || errno != ENOENT;
    if (::rename(temporary.c_str(), target.c_str()) != 0) {
      outcome = failure("write", target);
      ::unlink(backup.c_str());
      break;
    }
    replaced.push_back({target, backup, existed});
  }

  for (; !replaced.empty(); replaced.pop_back()) {
    const auto &[target, backup, existed] = replaced.back();
    if (outcome)
      ::unlink(backup.c_str());
    else if (existed)
      ::rename(backup.c_str(), target.c_str());
    else
      ::unlink(target.c_str());
  }
  if (outcome) {
    staged_.clear();
    madeFolders_.clear();
  }
  return outcome;
}

Status writeFiles(std::span<const FileToWrite> files) {
  OutputFiles outputs;
  for (const FileToWrite &file : files)
    QC_TRY(outputs.add(file.path, file.bytes));
  return outputs.commit();
}

Status writeFile(const fs::path &path, std::string_view bytes) {
  FileToWrite file{path, bytes};
  return writeFiles({&file, 1});
}

} // namespace qc
