#include "qc/Support/Files.h"

#include "Scratch.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

namespace fs = std::filesystem;

namespace qc::test {
namespace {

using Names = std::set<std::string>;

class Files : public Scratch {
protected:
  Names everything() const {
    Names names;
    for (const fs::path &path : fs::recursive_directory_iterator(folder))
      names.insert(path.lexically_relative(folder));
    return names;
  }
  std::string contents(const fs::path &name) const {
    return std::string(must(readFile(folder / name)).bytes);
  }
};

TEST_F(Files, ComeBackAtEverySize) {
  Random random(1);
  for (size_t size : {0, 1, 4096, (1 << 20) - 1, 1 << 20}) {
    std::string bytes(size, '\0');
    for (size_t index = 0; index < size; index += 97)
      bytes[index] = static_cast<char>(random.integer(0, 255));
    must(writeFile(folder / "a/b/file", bytes));
    EXPECT_TRUE(contents("a/b/file") == bytes) << size;
  }
  EXPECT_EQ(everything(), (Names{"a", "a/b", "a/b/file"}));
}

TEST_F(Files, ErrorsNameThePath) {
  must(writeFile(folder / "file", ""));
  fs::create_symlink("loop", folder / "loop");
  EXPECT_TRUE(failsWith(readFile(folder / "absent"), "absent': No such file"));
  EXPECT_TRUE(failsWith(readFile(folder), "Is a directory"));
  EXPECT_TRUE(failsWith(writeFile(folder, "x"), "Is a directory"));
  EXPECT_TRUE(failsWith(writeFile(folder / "new/", "x"), "Is a directory"));
  EXPECT_TRUE(failsWith(writeFile(folder / "file/under", "x"), "under': Not a directory"));
  EXPECT_TRUE(failsWith(writeFile(folder / "loop", "x"), "loop': Too many levels"));
  EXPECT_EQ(everything(), (Names{"file", "loop"}));
}

TEST_F(Files, LeaveNoTraceWithoutACommit) {
  must(writeFile(folder / "old", "before"));
  {
    OutputFiles outputs;
    must(outputs.add(folder / "old", "after"));
    must(outputs.add(folder / "a/b/new", "after"));
  }
  EXPECT_EQ(contents("old"), "before");
  EXPECT_EQ(everything(), Names{"old"});
}

TEST_F(Files, MayOutnumberTheDescriptors) {
  rlimit usual{};
  ASSERT_EQ(::getrlimit(RLIMIT_NOFILE, &usual), 0);
  rlimit few{32, usual.rlim_max};
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &few), 0);
  for (bool commits : {false, true}) {
    EXPECT_EQ(everything(), Names());
    OutputFiles outputs;
    for (int index = 0; index < 100; ++index)
      must(outputs.add(folder / concat(index), concat(index)));
    if (commits)
      must(outputs.commit());
  }
  ::setrlimit(RLIMIT_NOFILE, &usual);
  EXPECT_EQ(everything().size(), 100);
  for (int index = 0; index < 100; ++index)
    EXPECT_EQ(contents(concat(index)), concat(index));
}

TEST_F(Files, AFailedRenameUndoesThoseBeforeIt) {
  must(writeFile(folder / "old", "before"));
  {
    OutputFiles outputs;
    for (const char *name : {"old", "new", "blocked"})
      must(outputs.add(folder / name, "after"));
    fs::create_directory(folder / "blocked");
    EXPECT_TRUE(failsWith(outputs.commit(), "blocked"));
  }
  EXPECT_EQ(contents("old"), "before");
  EXPECT_EQ(everything(), (Names{"blocked", "old"}));
}

TEST_F(Files, GetNormalPermissionsOrKeepTheirOwn) {
  mode_t mask = ::umask(022);
  must(writeFile(folder / "file", "first"));
  ::umask(mask);
  EXPECT_EQ(fs::status(folder / "file").permissions(), fs::perms(0644));
  fs::permissions(folder / "file", fs::perms(0600));
  must(writeFile(folder / "file", "second"));
  EXPECT_EQ(fs::status(folder / "file").permissions(), fs::perms(0600));
}

TEST_F(Files, AreWrittenThroughLinks) {
  fs::create_symlink("real", folder / "inner");
  fs::create_symlink("inner", folder / "outer");
  for (const char *bytes : {"while the link dangles", "and when it does not"}) {
    must(writeFile(folder / "outer", bytes));
    EXPECT_EQ(contents("real"), bytes);
    EXPECT_TRUE(fs::is_symlink(folder / "outer"));
  }
}

TEST_F(Files, StreamsAreWrittenInPlace) {
  ASSERT_EQ(::mkfifo((folder / "pipe").c_str(), 0600), 0);
  int reader = ::open((folder / "pipe").c_str(), O_RDONLY | O_NONBLOCK);
  must(writeFile(folder / "pipe", "x"));
  char byte = 0;
  EXPECT_EQ(::read(reader, &byte, 1), 1);
  EXPECT_EQ(byte, 'x');
  ::close(reader);

  // As /dev/stdout is under `>> log`.
  must(writeFile(folder / "log", "first, "));
  int log = ::open((folder / "log").c_str(), O_WRONLY | O_APPEND);
  must(writeFile(concat("/dev/fd/", log), "second"));
  ::close(log);
  EXPECT_EQ(contents("log"), "first, second");
}

TEST_F(Files, NeverReplaceAnInput) {
  must(writeFile(folder / "input", "kept"));
  fs::create_symlink("input", folder / "soft");
  fs::create_hard_link(folder / "input", folder / "hard");
  OutputFiles outputs;
  outputs.protect(folder / "input");
  for (const char *name : {"input", "soft", "hard", "new/../input"})
    EXPECT_TRUE(failsWith(outputs.add(folder / name, "lost"), "is an input")) << name;
  must(outputs.commit());
  EXPECT_EQ(contents("input"), "kept");
}

} // namespace
} // namespace qc::test
