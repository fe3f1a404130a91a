#include "Link.h"

#include <lld/Common/Driver.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/ObjCopy/ConfigManager.h>
#include <llvm/ObjCopy/ObjCopy.h>
#include <llvm/Object/ArchiveWriter.h>
#include <llvm/Support/Errno.h>

#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <mutex>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>

LLD_HAS_DRIVER(elf)

namespace qc::cpu {
namespace {

/// The C library that this process has loaded, which needs no development files.
Result<std::filesystem::path> ownLibc() {
  Dl_info library{};
  if (dladdr(gnu_get_libc_version(), &library) == 0)
    return systemError("the C library could not be found");
  return std::filesystem::path(library.dli_fname);
}

bool isFile(const std::filesystem::path &path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

using Architecture = Platform::Architecture;

Result<std::filesystem::path> findLibrary(const std::string &name, const Platform &platform,
                                          const std::filesystem::path &sysroot) {
  const std::string &triple = platform.triple;
  std::vector<std::string> folders = {"lib/" + triple, "usr/lib/" + triple,
                                      concat("usr/", triple, "/lib")};
  if (!sysroot.empty())
    folders.insert(folders.end(), {"lib64", "usr/lib64", "lib", "usr/lib"});
  for (const std::string &folder : folders)
    if (auto library = (sysroot.empty() ? "/" : sysroot) / folder / name; isFile(library))
      return std::filesystem::absolute(library);
  if (!sysroot.empty())
    return invalidInput("the sysroot ", quote(sysroot.string()), " has no ", name, " for ", triple);
  return systemError("there is no ", name, " for ", triple, "; install ",
                     platform.architecture == Architecture::Arm ? "libgcc-s1-armhf-cross"
                                                                : "libc6-arm64-cross",
                     ", or name the target's files with --sysroot");
}

/// lld takes paths. These name files in memory and a pipe, so a kill leaves nothing behind.
std::string pathOf(int descriptor) { return concat("/proc/self/fd/", descriptor); }

Error lackOf(std::string_view what) {
  return systemError("linking could not get ", what, ": ", std::strerror(errno));
}

void readToEnd(int descriptor, std::string &bytes) {
  std::array<char, 1 << 16> chunk{};
  while (true) {
    ssize_t count = llvm::sys::RetryAfterSignal(-1, read, descriptor, chunk.data(), chunk.size());
    if (count <= 0)
      return;
    bytes.append(chunk.data(), count);
  }
}

Status runLinker(const std::vector<std::string> &words) {
  std::vector<const char *> arguments(words.size());
  std::ranges::transform(words, arguments.begin(), &std::string::c_str);
  // lld keeps its state in globals.
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  std::string messages;
  llvm::raw_string_ostream log(messages);
  if (lld::lldMain(arguments, log, log, {{lld::Gnu, &lld::elf::link}}).retCode != 0)
    return systemError("linking failed: ", quote(messages.substr(0, messages.find('\n'))));
  return {};
}

Result<std::string> link(const Objects &objects, const std::vector<std::string> &options) {
  std::vector<int> descriptors;
  descriptors.reserve(objects.size() + 1);
  auto closeAll = llvm::make_scope_exit([&] { std::ranges::for_each(descriptors, close); });
  std::vector<std::string> words = {"ld.lld", "--threads=1"};
  size_t room = 1 << 20;
  for (const auto &[name, contents] : objects) {
    int file = descriptors.emplace_back(memfd_create("qc", MFD_CLOEXEC));
    if (file < 0 || write(file, contents.data(), contents.size()) != std::ssize(contents))
      return lackOf("memory");
    words.push_back(pathOf(file));
    room += contents.size();
  }
  words.insert(words.end(), options.begin(), options.end());

  std::string linked;
  linked.reserve(room);
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    return lackOf("a pipe");
  descriptors.push_back(ends[0]);
  std::jthread reader;
  {
    auto endOutput = llvm::make_scope_exit([&] { close(ends[1]); });
    words.insert(words.end(), {"-o", pathOf(ends[1])});
    try {
      reader = std::jthread([&] { readToEnd(ends[0], linked); });
    } catch (const std::system_error &) {
      return lackOf("a thread");
    }
    QC_TRY(runLinker(words));
  }
  reader.join();
  return linked;
}

} // namespace

Result<SystemLibraries> findSystemLibraries(const Platform &platform,
                                            const std::filesystem::path &sysroot) {
  bool isOwn = sysroot.empty() && platform.architecture == Architecture::X86;
  SystemLibraries found = {QC_TRY(isOwn ? ownLibc() : findLibrary("libc.so.6", platform, sysroot))};
  // Before version 2.34, glibc keeps these apart.
  for (const char *name : {"libpthread.so.0", "libdl.so.2"})
    if (auto part = found.front().parent_path() / name; isFile(part))
      found.push_back(part);
  // It divides and converts 64-bit integers.
  if (platform.architecture == Architecture::Arm)
    found.push_back(QC_TRY(findLibrary("libgcc_s.so.1", platform, sysroot)));
  return found;
}

bool isInLibc(const std::string &symbol) {
  std::unique_ptr<void, int (*)(void *)> libc(dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD),
                                              dlclose);
  return libc && dlsym(libc.get(), symbol.c_str()) != nullptr;
}

Result<std::string> makeArchive(const Objects &objects) {
  std::vector<llvm::NewArchiveMember> members;
  for (const auto &[name, contents] : objects)
    members.emplace_back(llvm::MemoryBufferRef(contents, name));
  auto archive = llvm::writeArchiveToBuffer(members, llvm::SymtabWritingMode::NormalSymtab,
                                            llvm::object::Archive::K_GNU, /*Deterministic=*/true,
                                            /*Thin=*/false);
  if (!archive)
    return internalError(llvm::toString(archive.takeError()));
  return (*archive)->getBuffer().str();
}

Result<std::string> makeFreestandingObject(const Objects &objects) {
  std::string joined = QC_TRY(link(objects, {"--relocatable"}));
  // GNU's linker warns of each file that lacks this note if one has it, and its libraries lack it.
  llvm::objcopy::ConfigManager edits;
  llvm::cantFail(edits.Common.ToRemove.addMatcher(llvm::objcopy::NameOrPattern::create(
      ".note.GNU-stack", llvm::objcopy::MatchStyle::Literal, {})));
  auto binary = llvm::object::createBinary({joined, "joined"});
  std::string edited;
  llvm::raw_string_ostream out(edited);
  if (llvm::Error error =
          binary ? llvm::objcopy::executeObjcopyOnBinary(edits, **binary, out) : binary.takeError())
    return internalError(llvm::toString(std::move(error)));
  return edited;
}

Result<std::string> makeSharedLibrary(const Objects &objects, const std::string &libraryName,
                                      const Platform &platform, const SystemLibraries &libraries) {
  std::vector<std::string> options = {"-shared", "--eh-frame-hdr", "--no-undefined", "-znow",
                                      "-soname", libraryName,      "--as-needed"};
  options.insert(options.end(), libraries.begin(), libraries.end());
  if (platform.architecture == Architecture::AArch64)
    options.emplace_back("--fix-cortex-a53-843419");
  return link(objects, options);
}

} // namespace qc::cpu
