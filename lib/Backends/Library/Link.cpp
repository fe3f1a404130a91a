#include "Link.h"

#include "qc/Support/Files.h"

#include <lld/Common/Driver.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/Object/ArchiveWriter.h>
#include <llvm/Support/FileSystem.h>

#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <mutex>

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

} // namespace

Result<std::filesystem::path> findLibc(const Target &target, const std::filesystem::path &sysroot) {
  if (sysroot.empty() && !target.isArm())
    return ownLibc();
  std::string triple = target.triple();
  std::vector<std::string> folders = {"lib/" + triple, "usr/lib/" + triple,
                                      concat("usr/", triple, "/lib")};
  if (!sysroot.empty())
    folders.insert(folders.end(), {"lib64", "usr/lib64", "lib", "usr/lib"});
  for (const std::string &folder : folders)
    if (auto libc = (sysroot.empty() ? "/" : sysroot) / folder / "libc.so.6"; isFile(libc))
      return std::filesystem::absolute(libc);
  if (sysroot.empty())
    return systemError("there is no C library for ", triple,
                       "; install libc6-arm64-cross, or name one with --sysroot");
  return invalidInput("the sysroot ", quote(sysroot.string()), " has no libc.so.6 for ", triple);
}

Result<std::string> makeArchive(std::string_view object, const std::string &memberName) {
  llvm::NewArchiveMember member(llvm::MemoryBufferRef(object, memberName));
  auto archive = llvm::writeArchiveToBuffer(member, llvm::SymtabWritingMode::NormalSymtab,
                                            llvm::object::Archive::K_GNU, /*Deterministic=*/true,
                                            /*Thin=*/false);
  if (!archive)
    return internalError(llvm::toString(archive.takeError()));
  return (*archive)->getBuffer().str();
}

Result<std::string> makeSharedLibrary(std::string_view object, const std::string &libraryName,
                                      const Target &target, const std::filesystem::path &libc) {
  llvm::SmallString<128> folder;
  if (std::error_code error = llvm::sys::fs::createUniqueDirectory("qc", folder))
    return systemError("a temporary folder could not be made: ", error.message());
  auto cleanUp = llvm::make_scope_exit([&] {
    std::error_code ignored;
    std::filesystem::remove_all(folder.c_str(), ignored);
  });
  std::string input = concat(folder.c_str(), "/model.o");
  std::string output = concat(folder.c_str(), "/model.so");
  QC_TRY(writeFile(input, object));

  std::vector<const char *> arguments = {
      "ld.lld",         "-shared",           "--threads=1", "--no-mmap-output-file",
      "--eh-frame-hdr", "--no-undefined",    "-z",          "now",
      "-soname",        libraryName.c_str(), "-o",          output.c_str(),
      input.c_str(),    libc.c_str()};
  // Before version 2.34, glibc keeps these apart.
  std::array parts = {libc.parent_path() / "libpthread.so.0", libc.parent_path() / "libdl.so.2"};
  for (const std::filesystem::path &part : parts)
    if (isFile(part))
      arguments.insert(arguments.end(), {"--as-needed", part.c_str()});
  if (target.isArm())
    arguments.push_back("--fix-cortex-a53-843419");

  // lld keeps its state in globals.
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  std::string messages;
  llvm::raw_string_ostream log(messages);
  lld::Result linked = lld::lldMain(arguments, log, log, {{lld::Gnu, &lld::elf::link}});
  if (linked.retCode != 0)
    return systemError("linking ", libraryName, " failed: ", quote(messages));
  return std::string(QC_TRY(readFile(output)).bytes);
}

} // namespace qc::cpu
