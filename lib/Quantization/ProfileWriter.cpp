// Writes a profile as YAML that every reader takes the same way (docs/profile.md).
#include "qc/Quantization/Profile.h"

#include "qc/Support/Files.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/ConvertUTF.h>
#include <llvm/Support/YAMLParser.h>
#include <llvm/Support/raw_ostream.h>

#include <charconv>

namespace qc {
namespace {

using Out = llvm::raw_ostream;

/// Bare, a name such as 123 or no would be taken for a number or a truth value.
std::string asText(const std::string &text) {
  // LLVM leaves DEL as it is, though YAML forbids it.
  std::string escaped = llvm::yaml::escape(text);
  return concat('"', llvm::join(llvm::split(escaped, '\x7f'), "\\x7F"), '"');
}

/// Whether a name can be a key: YAML wants keys short and in Unicode, and some readers end them at
/// a NUL.
bool isPlainName(const std::string &name) {
  const auto *start = reinterpret_cast<const llvm::UTF8 *>(name.data());
  return name.find('\0') == std::string::npos &&
         llvm::isLegalUTF8String(&start, start + name.size()) && asText(name).size() <= 1000;
}

void write(Out &out, std::integral auto number) { out << number; }

/// With as many digits as bring it back exactly.
void write(Out &out, float real) {
  std::array<char, 32> buffer{};
  char *end = std::to_chars(buffer.begin(), buffer.end(), real).ptr;
  auto [digits, exponent] = llvm::StringRef(buffer.data(), end - buffer.data()).split('e');
  out << digits;
  // YAML 1.1 readers take 1e-05 for text, and -0 for an integer.
  if (!digits.contains('.') && (!exponent.empty() || digits == "-0"))
    out << ".0";
  if (!exponent.empty())
    out << 'e' << exponent;
}

template <typename T, typename Part = std::identity>
void writeList(Out &out, std::string_view key, const std::vector<T> &items, Part part = {}) {
  out << ", " << key << ": [ ";
  llvm::interleaveComma(items, out, [&](const T &item) { write(out, std::invoke(part, item)); });
  out << " ]";
}

void writeHistogram(Out &out, const Histogram &histogram) {
  out << ", histogram: { ";
  if (histogram.zeros != 0)
    out << "zeros: " << histogram.zeros << ", ";
  if (histogram.nonFinite != 0)
    out << "non_finite: " << histogram.nonFinite << ", ";
  out << "width_exponent: " << histogram.widthExponent << ", first_bin: " << histogram.firstBin;
  writeList(out, "counts", histogram.counts);
  out << " }";
}

void writeChannels(Out &out, const TensorProfile &tensor) {
  out << ", channels: { axis: " << *tensor.channelAxis;
  writeList(out, "min", tensor.channelRanges, &RealRange::min);
  writeList(out, "max", tensor.channelRanges, &RealRange::max);
  if (tensor.valuesPerChannel != 0)
    out << ", count: " << tensor.valuesPerChannel;
  if (!tensor.channelSums.empty())
    writeList(out, "sum", tensor.channelSums);
  if (!tensor.emptyChannels.empty())
    writeList(out, "empty", tensor.emptyChannels);
  out << " }";
}

void writeStatistics(Out &out, const TensorProfile &tensor) {
  write(out << "min: ", tensor.range.min);
  write(out << ", max: ", tensor.range.max);
  if (tensor.histogram != Histogram())
    writeHistogram(out, tensor.histogram);
  if (tensor.channelAxis)
    writeChannels(out, tensor);
  if (!tensor.isReached)
    out << ", reached: false";
}

} // namespace

std::string serializeProfile(const Profile &profile) {
  std::string text;
  llvm::raw_string_ostream out(text);
  out << "version: 1\nmodel: " << asText(profile.modelDigest)
      << "\nsamples: " << profile.sampleCount << "\nimages: " << asText(profile.imageRecipe);
  if (const std::optional<ProfileShard> &shard = profile.shard)
    out << "\nshard: { index: " << shard->part.index << ", count: " << shard->part.count
        << ", files: " << asText(shard->samplesDigest) << " }";
  out << (profile.tensors.empty() ? "\ntensors: {}\n" : "\ntensors:\n");
  int64_t standIns = 0;
  for (const auto &[name, tensor] : profile.tensors) {
    if (isPlainName(name)) {
      out << "  " << asText(name) << ": { ";
    } else {
      while (profile.tensors.contains(concat("#", ++standIns)))
        continue;
      out << "  \"#" << standIns << "\": { name_hex: " << asText(llvm::toHex(name)) << ", ";
    }
    writeStatistics(out, tensor);
    out << " }\n";
  }
  return text;
}

Status saveProfile(const Profile &profile, const std::filesystem::path &path) {
  return guardMemory([&] { return writeFile(path, serializeProfile(profile)); });
}

} // namespace qc
