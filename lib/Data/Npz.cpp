#include "qc/Data/Npz.h"

#include "NpzMembers.h"
#include "qc/Support/Arithmetic.h"
#include "qc/Support/Limits.h"

#include <zip.h>

#include <array>
#include <deque>

namespace qc {
namespace {

constexpr std::string_view memberSuffix = ".npy";

using Archive = std::shared_ptr<zip_t>;

Error damaged(const char *reason) {
  return invalidInput("it is not a sound .npz archive (", reason, ")");
}

class MemberBytes final : public ByteSource {
public:
  MemberBytes(Archive archive, const zip_stat_t &member)
      : archive_(std::move(archive)), index_(member.index), size_(member.size) {}

  int64_t size() const override { return size_; }

  // Inflating only goes forwards.
  Status read(int64_t offset, std::span<std::byte> bytes) override {
    if (!file_ || offset < position_) {
      position_ = 0;
      file_.reset(zip_fopen_index(archive_.get(), index_, 0));
      if (!file_)
        return damaged(zip_strerror(archive_.get()));
    }
    std::array<std::byte, 1 << 14> passed;
    while (position_ < offset)
      QC_TRY(readNext({passed.data(), std::min<size_t>(passed.size(), offset - position_)}));
    QC_TRY(readNext(bytes));
    // libzip compares the checksum when a read finds the end.
    if (position_ == size_ && zip_fread(file_.get(), passed.data(), 1) != 0)
      return damaged(zip_file_strerror(file_.get()));
    return {};
  }

private:
  Status readNext(std::span<std::byte> bytes) {
    while (!bytes.empty()) {
      int64_t count = zip_fread(file_.get(), bytes.data(), bytes.size());
      if (count <= 0)
        return damaged(count < 0 ? zip_file_strerror(file_.get()) : "a member ends early");
      position_ += count;
      bytes = bytes.subspan(count);
    }
    return {};
  }

  Archive archive_;
  uint64_t index_;
  int64_t size_;
  std::unique_ptr<zip_file_t, int (*)(zip_file_t *)> file_{nullptr, zip_fclose};
  int64_t position_ = 0;
};

/// `bytes` must stay until the archive is closed.
bool addMember(zip_t *archive, const std::string &name, std::string_view bytes) {
  zip_source_t *source = zip_source_buffer(archive, bytes.data(), bytes.size(), 0);
  int64_t index = source ? zip_file_add(archive, name.c_str(), source, ZIP_FL_ENC_GUESS) : -1;
  if (index < 0) {
    zip_source_free(source);
    return false;
  }
  constexpr uint16_t firstDayOf1980 = 1 << 5 | 1;
  return zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(archive, index, 0, firstDayOf1980, 0) == 0;
}

Result<std::string> contentsOf(zip_source_t *buffer) {
  zip_stat_t status;
  if (zip_source_stat(buffer, &status) == 0 && zip_source_open(buffer) == 0) {
    std::string bytes(status.size, '\0');
    if (zip_source_read(buffer, bytes.data(), bytes.size()) == std::ssize(bytes))
      return bytes;
  }
  return internalError("cannot read back a .npz archive");
}

} // namespace

Result<std::map<std::string, std::unique_ptr<ByteSource>>>
openNpzMembers(const std::filesystem::path &path) {
  int code = 0;
  Archive archive(zip_open(path.c_str(), ZIP_RDONLY, &code), zip_discard);
  if (!archive) {
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    std::string reason = zip_error_strerror(&error);
    zip_error_fini(&error);
    return code == ZIP_ER_OPEN ? systemError(reason) : damaged(reason.c_str());
  }

  std::map<std::string, std::unique_ptr<ByteSource>> members;
  std::error_code ignored;
  auto stored = static_cast<int64_t>(std::filesystem::file_size(path, ignored));
  int64_t inflated = 0;
  for (int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t member;
    if (zip_stat_index(archive.get(), index, ZIP_FL_ENC_RAW, &member) != 0)
      return damaged(zip_strerror(archive.get()));
    inflated = saturatingAdd(inflated, std::min<uint64_t>(member.size, INT64_MAX));
    if (!limits::mayExpand(stored, inflated))
      return unsupported("its ", stored, " bytes would inflate to ", inflated,
                         ", past the limit on expansion; save it uncompressed");
    std::string name = member.name;
    if (name.ends_with(memberSuffix))
      name.resize(name.size() - memberSuffix.size());
    if (!members.emplace(name, std::make_unique<MemberBytes>(archive, member)).second)
      return invalidInput("it holds two arrays named ", quote(name));
  }
  return members;
}

Result<std::string> serializeNpz(std::span<const NamedTensor> arrays) {
  return guardMemory([&]() -> Result<std::string> {
    std::shared_ptr<zip_source_t> buffer(zip_source_buffer_create(nullptr, 0, 0, nullptr),
                                         zip_source_free);
    std::unique_ptr<zip_t, void (*)(zip_t *)> archive(
        buffer ? zip_open_from_source(buffer.get(), ZIP_TRUNCATE, nullptr) : nullptr, zip_discard);
    if (!archive)
      return systemError("out of memory");
    zip_source_keep(buffer.get()); // The archive took one reference.

    std::deque<std::string> members;
    for (const auto &[name, tensor] : arrays)
      if (!addMember(archive.get(), concat(name, memberSuffix),
                     members.emplace_back(serializeNpy(tensor))))
        return invalidInput("cannot store array ", quote(name), ": ", zip_strerror(archive.get()));
    if (zip_close(archive.get()) != 0)
      return systemError("cannot make a .npz archive: ", zip_strerror(archive.get()));
    std::ignore = archive.release(); // Closing freed it.
    members.clear();
    return contentsOf(buffer.get());
  });
}

} // namespace qc
