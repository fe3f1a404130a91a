#include "Library/Link.h"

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
Result<std::string> libcPath() {
  Dl_info library{};
  if (dladdr(gnu_get_libc_version(), &library) == 0)
    return systemError("the C library could not be found");
  return std::string(library.dli_fname);
}

} // namespace

Result<std::string> makeArchive(std::string_view object, const std::string &memberName) {
  llvm::NewArchiveMember member(llvm::MemoryBufferRef(object, memberName));
  auto archive = llvm::writeArchiveToBuffer(member, llvm::SymtabWritingMode::NormalSymtab,
                                            llvm::object::Archive::K_GNU, /*Deterministic=*/true,
                                            /*Thin=*/false);
  if (!archive)
    return internalError(llvm::toString(archive.takeError()));
  return (*archive)->getBuffer().str();
}

Result<std::string> makeSharedLibrary(std::string_view object, const std::string &libraryName) {
  llvm::SmallString<128> folder;
  if (std::error_code error = llvm::sys::fs::createUniqueDirectory("qc", folder))
    return systemError("a temporary folder could not be made: ", error.message());
  auto cleanUp = llvm::make_scope_exit([&] {
    std::error_code ignored;
    std::filesystem::remove_all(folder.c_str(), ignored);
  });
  std::string input = concat(folder.c_str(), "/model.o");
  std::string output = concat(folder.c_str(), "/model.so");
  std::string libc = QC_TRY(libcPath());
  QC_TRY(writeFile(input, object));

  // lld keeps its state in globals.
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  std::string messages;
  llvm::raw_string_ostream log(messages);
  lld::Result linked = lld::lldMain({"ld.lld", "-shared", "--threads=1", "--no-mmap-output-file",
                                     "--eh-frame-hdr", "-z", "now", "-soname", libraryName.c_str(),
                                     input.c_str(), libc.c_str(), "-o", output.c_str()},
                                    log, log, {{lld::Gnu, &lld::elf::link}});
  if (linked.retCode != 0)
    return systemError("linking ", libraryName, " failed: ", quote(messages));
  return std::string(QC_TRY(readFile(output)).bytes);
}

} // namespace qc::cpu
