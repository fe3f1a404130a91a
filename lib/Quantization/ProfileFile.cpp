// Reads and writes profiles as YAML (docs/profile.md).
#include "qc/Quantization/Profile.h"

#include "qc/Support/Files.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/ConvertUTF.h>
#include <llvm/Support/YAMLTraits.h>

#include <charconv>
#include <cmath>

namespace yaml = llvm::yaml;

namespace qc {
namespace {

constexpr int formatVersion = 1;

/// A finite float that is written with as many digits as bring it back exactly.
struct Real {
  float value;
};

struct ChannelsEntry {
  int axis = 0;
  std::vector<Real> mins, maxes;
  uint64_t count = 0;
  std::vector<int64_t> sums, empty;
};

struct TensorEntry {
  std::string nameHex;
  Real min{}, max{};
  std::optional<Histogram> histogram;
  std::optional<ChannelsEntry> channels;
  bool isReached = true;
};

/// Whether a name can be a key: YAML wants keys short and in Unicode, and LLVM ends them at a NUL.
bool isPlainName(const std::string &name) {
  const auto *start = reinterpret_cast<const llvm::UTF8 *>(name.data());
  return name.find('\0') == std::string::npos &&
         llvm::isLegalUTF8String(&start, start + name.size()) && yaml::escape(name).size() <= 1000;
}

TensorEntry entryOf(const TensorProfile &tensor) {
  TensorEntry entry{{}, {tensor.range.min}, {tensor.range.max}};
  entry.isReached = tensor.isReached;
  if (tensor.histogram != Histogram())
    entry.histogram = tensor.histogram;
  if (tensor.channelAxis) {
    entry.channels =
        ChannelsEntry{*tensor.channelAxis, {}, {}, tensor.valuesPerChannel, tensor.channelSums,
                      tensor.emptyChannels};
    for (RealRange range : tensor.channelRanges) {
      entry.channels->mins.push_back({range.min});
      entry.channels->maxes.push_back({range.max});
    }
  }
  return entry;
}

TensorProfile tensorOf(TensorEntry entry) {
  TensorProfile tensor{{entry.min.value, entry.max.value},
                       std::move(entry.histogram).value_or(Histogram())};
  tensor.isReached = entry.isReached;
  if (const std::optional<ChannelsEntry> &channels = entry.channels) {
    tensor.channelAxis = channels->axis;
    tensor.valuesPerChannel = channels->count;
    tensor.channelSums = channels->sums;
    tensor.emptyChannels = channels->empty;
    for (size_t c = 0; c < channels->mins.size(); ++c)
      tensor.channelRanges.push_back({channels->mins[c].value, channels->maxes[c].value});
  }
  return tensor;
}

} // namespace
} // namespace qc

LLVM_YAML_IS_FLOW_SEQUENCE_VECTOR(qc::Real)

template <>
struct yaml::ScalarTraits<qc::Real> {
  static void output(const qc::Real &real, void *, llvm::raw_ostream &out) {
    std::array<char, 32> buffer{};
    char *end = std::to_chars(buffer.begin(), buffer.end(), real.value).ptr;
    auto [digits, exponent] = llvm::StringRef(buffer.data(), end - buffer.data()).split('e');
    out << digits;
    // YAML 1.1 readers take 1e-05 for text, and -0 for an integer.
    if (!digits.contains('.') && (!exponent.empty() || digits == "-0"))
      out << ".0";
    if (!exponent.empty())
      out << 'e' << exponent;
  }
  static llvm::StringRef input(llvm::StringRef text, void *, qc::Real &real) {
    text.consume_front("+");
    auto [end, error] = std::from_chars(text.begin(), text.end(), real.value);
    bool isValid = error == std::errc() && end == text.end() && std::isfinite(real.value);
    return isValid ? "" : "expected a finite float32 number";
  }
  static QuotingType mustQuote(llvm::StringRef) { return QuotingType::None; }
};

template <>
struct yaml::MappingTraits<qc::Histogram> {
  [[maybe_unused]] static constexpr bool flow = true;
  static void mapping(IO &io, qc::Histogram &histogram) {
    io.mapOptional("zeros", histogram.zeros, uint64_t{0});
    io.mapOptional("non_finite", histogram.nonFinite, uint64_t{0});
    io.mapRequired("width_exponent", histogram.widthExponent);
    io.mapRequired("first_bin", histogram.firstBin);
    io.mapRequired("counts", histogram.counts);
  }
  static std::string validate(IO &io, qc::Histogram &histogram) {
    using qc::Histogram;
    int64_t bins = std::ssize(histogram.counts);
    if (io.outputting())
      return {};
    if (histogram.widthExponent < Histogram::minWidthExponent ||
        histogram.widthExponent > Histogram::maxWidthExponent)
      return "width_exponent is out of range";
    if (bins > Histogram::maxBins)
      return qc::concat("a histogram has at most ", Histogram::maxBins, " bins");
    if (histogram.firstBin > 0 || histogram.firstBin <= -std::max<int64_t>(bins, 1))
      return "a histogram's bins must include bin 0";
    return {};
  }
};

template <>
struct yaml::MappingTraits<qc::ChannelsEntry> {
  [[maybe_unused]] static constexpr bool flow = true;
  static void mapping(IO &io, qc::ChannelsEntry &channels) {
    io.mapRequired("axis", channels.axis);
    io.mapRequired("min", channels.mins);
    io.mapRequired("max", channels.maxes);
    io.mapOptional("count", channels.count, uint64_t{0});
    io.mapOptional("sum", channels.sums);
    io.mapOptional("empty", channels.empty);
  }
  static std::string validate(IO &io, qc::ChannelsEntry &channels) {
    auto isOrdered = [](qc::Real min, qc::Real max) { return min.value <= max.value; };
    if (io.outputting())
      return {};
    if (channels.axis < 0 || !std::ranges::equal(channels.mins, channels.maxes, isOrdered))
      return "channels need an axis from 0 up, and for each min a max that is no less";
    if (!channels.sums.empty() && channels.sums.size() != channels.mins.size())
      return "channels need one sum each, or none";
    for (int64_t channel : channels.empty)
      if (channel < 0 || channel >= std::ssize(channels.mins))
        return qc::concat("there is no channel ", channel);
    return {};
  }
};

template <>
struct yaml::MappingTraits<qc::TensorEntry> {
  [[maybe_unused]] static constexpr bool flow = true;
  static void mapping(IO &io, qc::TensorEntry &entry) {
    io.mapOptional("name_hex", entry.nameHex, std::string());
    io.mapRequired("min", entry.min);
    io.mapRequired("max", entry.max);
    io.mapOptional("histogram", entry.histogram);
    io.mapOptional("channels", entry.channels);
    io.mapOptional("reached", entry.isReached, true);
  }
  static std::string validate(IO &io, qc::TensorEntry &entry) {
    if (!std::ranges::all_of(entry.nameHex, llvm::isHexDigit))
      return "name_hex is not hexadecimal";
    return io.outputting() || entry.min.value <= entry.max.value ? "" : "min is greater than max";
  }
};

template <>
struct yaml::MappingTraits<qc::ProfileShard> {
  static void mapping(IO &io, qc::ProfileShard &shard) {
    io.mapRequired("index", shard.part.index);
    io.mapRequired("count", shard.part.count);
    io.mapOptional("files", shard.samplesDigest);
  }
  static std::string validate(IO &, qc::ProfileShard &shard) {
    return shard.part.isValid() ? "" : "a shard's index is from 1 to its count";
  }
};

namespace qc {
namespace {

/// Keeps the first of LLVM's complaints, which it would otherwise print.
struct FirstComplaint {
  std::optional<Error> error;

  static void record(const llvm::SMDiagnostic &diagnostic, void *self) {
    std::optional<Error> &error = static_cast<FirstComplaint *>(self)->error;
    if (!error)
      error = invalidInput("line ", diagnostic.getLineNo(), ": ",
                           yaml::escape(diagnostic.getMessage(), false));
  }
};

/// yaml::Input recurses once for each level, so a file could exhaust the stack. This stops at the
/// first node that is too deep, and gives it.
yaml::Node *findTooDeep(yaml::Node *node, int levelsLeft) {
  if (levelsLeft == 0)
    return node;
  if (auto *sequence = llvm::dyn_cast_or_null<yaml::SequenceNode>(node))
    for (yaml::Node &item : *sequence)
      if (yaml::Node *found = findTooDeep(&item, levelsLeft - 1))
        return found;
  if (auto *mapping = llvm::dyn_cast_or_null<yaml::MappingNode>(node))
    for (yaml::KeyValueNode &entry : *mapping) {
      if (yaml::Node *found = findTooDeep(entry.getKey(), levelsLeft - 1))
        return found;
      if (yaml::Node *found = findTooDeep(entry.getValue(), levelsLeft - 1))
        return found;
    }
  return nullptr;
}

Status checkSyntax(llvm::StringRef text) {
  FirstComplaint complaint;
  llvm::SourceMgr sources;
  sources.setDiagHandler(FirstComplaint::record, &complaint);
  yaml::Stream stream(text, sources);
  yaml::document_iterator document = stream.begin();
  yaml::Node *root = document->getRoot();
  if (!llvm::isa_and_nonnull<yaml::MappingNode>(root) && !complaint.error)
    return invalidInput("line 1: a profile is a YAML mapping with the key 'tensors'");
  if (yaml::Node *deep = findTooDeep(root, 16))
    stream.printError(deep, "nested too deeply for a profile");
  else if (!complaint.error && ++document != stream.end())
    stream.printError(document->getRoot(), "a profile is one YAML document");
  return complaint.error ? Status(*complaint.error) : Status();
}

/// Not through CustomMappingTraits, whose search for unknown keys is quadratic.
void readTensors(yaml::IO &io, Profile &profile) {
  bool useDefault = false;
  void *parent = nullptr;
  if (!io.preflightKey("tensors", true, false, useDefault, parent))
    return;
  for (llvm::StringRef key : io.keys()) {
    TensorEntry entry;
    io.mapRequired(key.str().c_str(), entry);
    if (static_cast<yaml::Input &>(io).error())
      break;
    std::string name = entry.nameHex.empty() ? key.str() : llvm::fromHex(entry.nameHex);
    profile.tensors[name] = tensorOf(std::move(entry));
  }
  io.postflightKey(parent);
}

void readProfile(yaml::IO &io, Profile &profile) {
  io.beginMapping();
  int version = formatVersion;
  io.mapOptional("version", version);
  if (version < 1 || version > formatVersion)
    io.setError(concat("the profile has format version ", version,
                       ", and this qc reads up to version ", formatVersion));
  io.mapOptional("model", profile.modelDigest);
  io.mapOptional("samples", profile.sampleCount);
  io.mapOptional("images", profile.imageRecipe);
  io.mapOptional("shard", profile.shard);
  readTensors(io, profile);
  io.endMapping();
}

/// yaml::Output would leave a name such as 123 or no bare, for other readers to take as a number
/// or a truth value.
std::string asText(const std::string &text) { return concat('"', yaml::escape(text), '"'); }

} // namespace

Result<Profile> parseProfile(std::string_view text) {
  return guardMemory([&]() -> Result<Profile> {
    // LLVM's scanner may look at the byte after the end.
    std::string terminated(text);
    QC_TRY(checkSyntax(terminated));
    FirstComplaint complaint;
    yaml::Input input(terminated, nullptr, FirstComplaint::record, &complaint);
    Profile profile;
    if (input.setCurrentDocument() && !input.error())
      readProfile(input, profile);
    if (complaint.error)
      return *complaint.error;
    return profile;
  });
}

std::string serializeProfile(const Profile &profile) {
  std::string text;
  llvm::raw_string_ostream out(text);
  out << "version: " << formatVersion << "\nmodel: " << asText(profile.modelDigest)
      << "\nsamples: " << profile.sampleCount << "\nimages: " << asText(profile.imageRecipe);
  if (const std::optional<ProfileShard> &shard = profile.shard)
    out << "\nshard: { index: " << shard->part.index << ", count: " << shard->part.count
        << ", files: " << asText(shard->samplesDigest) << " }";
  out << (profile.tensors.empty() ? "\ntensors: {}" : "\ntensors:");
  std::string standIn = "#";
  int64_t standInCount = 0;
  for (const auto &[name, tensor] : profile.tensors) {
    TensorEntry entry = entryOf(tensor);
    if (!isPlainName(name)) {
      entry.nameHex = llvm::toHex(name);
      do
        standIn = concat("#", ++standInCount);
      while (profile.tensors.contains(standIn));
    }
    out << "\n  " << asText(entry.nameHex.empty() ? name : standIn) << ": ";
    yaml::Output line(out, nullptr, 0);
    yaml::EmptyContext context;
    yaml::yamlize(line, entry, true, context);
  }
  out << '\n';
  return text;
}

Result<Profile> loadProfile(const std::filesystem::path &path) {
  return parseProfile(QC_TRY(readFile(path)).bytes).within(quote(path.string()));
}

Status saveProfile(const Profile &profile, const std::filesystem::path &path) {
  return guardMemory([&] { return writeFile(path, serializeProfile(profile)); });
}

} // namespace qc
