// Reads a profile from YAML, as qc or a person wrote it (docs/profile.md).
#include "qc/Quantization/Profile.h"

#include "YamlTree.h"

#include "qc/Support/Files.h"
#include "qc/Support/StandardFloats.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/JSON.h>

#include <charconv>
#include <cmath>

namespace qc {
namespace {

constexpr int latestVersion = 1;

template <typename Number>
bool readNumber(std::string_view text, Number &number) {
  text.remove_prefix(text.starts_with('+'));
  auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

class Reader {
public:
  explicit Reader(std::string_view text) : tree_(text) {}

  Result<Profile> run() {
    YamlNode root = QC_TRY(tree_.parse());
    if (root.kind != YamlNode::Kind::Mapping)
      return tree_.faultAt(nullptr, "a profile is a YAML mapping with the key 'tensors'");
    Profile profile;
    QC_TRY(checkVersion(root));
    int version = 0;
    QC_TRY(readFields(
        root, {optional("version", version), optional("model", profile.modelDigest),
               optional("samples", profile.sampleCount), optional("images", profile.imageRecipe),
               optional("shard", profile.shard), required("tensors", profile.tensors)}));
    return profile;
  }

private:
  struct Field {
    std::string_view key;
    bool isRequired;
    std::function<Status(const YamlNode &)> read;
  };
  /// Stands for the parts of a TensorProfile that lie under the key "channels".
  struct Channels {
    TensorProfile &tensor;
  };

  template <typename T>
  Field required(std::string_view key, T &target) {
    return {key, true, [&](const YamlNode &node) { return read(node, target); }};
  }
  template <typename T>
  Field optional(std::string_view key, T &target) {
    return {key, false, required(key, target).read};
  }

  Status expect(bool holds, const YamlNode &node, std::string_view problem) const {
    return holds ? Status() : tree_.faultAt(node.place, problem);
  }
  Error unexpected(const YamlNode &node, std::string_view wanted) const {
    return tree_.faultAt(node.place, wanted,
                         node.text.empty() ? "" : ", found " + quote(node.text.substr(0, 60)));
  }

  /// Before all else, since a later version may have keys that this one does not know.
  Status checkVersion(const YamlNode &root) {
    int version = latestVersion;
    for (size_t i = 0; i < root.items.size(); i += 2)
      if (root.items[i].text == "version" && readNumber(root.items[i + 1].text, version) &&
          (version < 1 || version > latestVersion))
        return tree_.faultAt(root.items[i].place, "the profile has format version ", version,
                             ", and this qc reads up to version ", latestVersion);
    return {};
  }

  Status readFields(const YamlNode &mapping, const std::vector<Field> &fields) {
    if (mapping.kind != YamlNode::Kind::Mapping)
      return unexpected(mapping, "not a mapping of keys to values");
    std::vector<bool> isGiven(fields.size());
    for (size_t i = 0; i < mapping.items.size(); i += 2) {
      const YamlNode &key = mapping.items[i];
      YamlNode value = mapping.items[i + 1];
      auto field = std::ranges::find(fields, key.text, &Field::key);
      if (field == fields.end())
        return tree_.faultAt(key.place, "unknown key ", quote(key.text),
                             key.text.find(':') < key.text.size() ? "; put a space after ':'" : "");
      if (isGiven[field - fields.begin()])
        return tree_.faultAt(key.place, "duplicated key ", quote(key.text));
      isGiven[field - fields.begin()] = true;
      if (value.kind == YamlNode::Kind::Null)
        value.place = key.place;
      if (value.kind != YamlNode::Kind::Null || field->isRequired)
        QC_TRY(field->read(value));
    }
    for (size_t i = 0; i < fields.size(); ++i)
      if (fields[i].isRequired && !isGiven[i])
        return tree_.faultAt(mapping.place, "missing required key ", quote(fields[i].key));
    return {};
  }

  Status read(const YamlNode &node, std::string &text) {
    text = node.text;
    return expect(node.kind == YamlNode::Kind::Scalar && llvm::json::isUTF8(text), node,
                  "expected text in UTF-8");
  }
  Status read(const YamlNode &node, bool &flag) {
    flag = node.text == "true";
    return flag || node.text == "false" ? Status() : unexpected(node, "expected true or false");
  }
  Status read(const YamlNode &node, std::integral auto &number) {
    return readNumber(node.text, number) ? Status() : unexpected(node, "invalid number");
  }
  Status read(const YamlNode &node, float &number) {
    if (readNumber(node.text, number) && std::isfinite(number))
      return {};
    // A script that works in doubles may write what is too small for a float.
    number = 0;
    double wide = 0;
    return readNumber(node.text, wide) && std::abs(wide) < 1
               ? Status()
               : unexpected(node, "expected a finite float32 number");
  }
  template <typename T>
  Status read(const YamlNode &node, std::vector<T> &list) {
    if (node.kind != YamlNode::Kind::Sequence)
      return unexpected(node, "expected a list");
    list.reserve(node.items.size());
    for (const YamlNode &item : node.items)
      QC_TRY(read(item, list.emplace_back()));
    return {};
  }

  Status read(const YamlNode &node, std::optional<ProfileShard> &target) {
    auto &[part, digest] = target.emplace(ProfileShard());
    QC_TRY(readFields(node, {required("index", part.index), required("count", part.count),
                             optional("files", digest)}));
    return expect(part.isValid(), node, "a shard's index is from 1 to its count");
  }

  Status read(const YamlNode &node, Histogram &histogram) {
    auto &[exponent, firstBin, counts, zeros, nonFinite] = histogram;
    QC_TRY(readFields(node, {optional("zeros", zeros), optional("non_finite", nonFinite),
                             required("width_exponent", exponent), required("first_bin", firstBin),
                             required("counts", counts)}));
    QC_TRY(
        expect(exponent >= Histogram::minWidthExponent && exponent <= Histogram::maxWidthExponent,
               node, "width_exponent is out of range"));
    if (counts.size() > Histogram::maxBins)
      return tree_.faultAt(node.place, "a histogram has at most ", Histogram::maxBins, " bins");
    QC_TRY(expect(firstBin <= 0 && firstBin > -std::max<int64_t>(std::ssize(counts), 1), node,
                  "a histogram's bins must include bin 0"));
    // Merging such bins could need wider ones than a profile can hold.
    return expect(std::max(-histogram.edge(0), histogram.edge(counts.size())) <= 0x1p128, node,
                  "a histogram's bins reach past the largest float32");
  }

  Status read(const YamlNode &node, Channels &channels) {
    TensorProfile &tensor = channels.tensor;
    std::vector<float> mins, maxes;
    QC_TRY(readFields(node, {required("axis", tensor.channelAxis.emplace()), required("min", mins),
                             required("max", maxes), optional("count", tensor.valuesPerChannel),
                             optional("sum", tensor.channelSums),
                             optional("empty", tensor.emptyChannels)}));
    QC_TRY(expect(tensor.channelAxis >= 0 && std::ranges::equal(mins, maxes, std::less_equal()),
                  node, "channels need an axis from 0 up, and for each min a max that is no less"));
    QC_TRY(expect(tensor.channelSums.empty() || tensor.channelSums.size() == mins.size(), node,
                  "channels need one sum each, or none"));
    for (int64_t channel : tensor.emptyChannels)
      if (channel < 0 || channel >= std::ssize(mins))
        return tree_.faultAt(node.place, "there is no channel ", channel);
    for (size_t c = 0; c < mins.size(); ++c)
      tensor.channelRanges.push_back({mins[c], maxes[c]});
    return {};
  }

  Status read(const YamlNode &node, std::map<std::string, TensorProfile> &tensors) {
    if (node.kind != YamlNode::Kind::Mapping && node.kind != YamlNode::Kind::Null)
      return unexpected(node, "not a mapping of names to entries");
    for (size_t i = 0; i < node.items.size(); i += 2) {
      const YamlNode &key = node.items[i], &entry = node.items[i + 1];
      if (entry.kind != YamlNode::Kind::Mapping)
        return tree_.faultAt(key.place, "not a mapping such as {min: 0, max: 1}, after ",
                             quote(key.text));
      TensorProfile tensor;
      Channels channels{tensor};
      std::string hex;
      QC_TRY(readFields(entry,
                        {optional("name_hex", hex), required("min", tensor.range.min),
                         required("max", tensor.range.max), optional("histogram", tensor.histogram),
                         optional("channels", channels), optional("reached", tensor.isReached)}));
      QC_TRY(
          expect(std::ranges::all_of(hex, llvm::isHexDigit), key, "name_hex is not hexadecimal"));
      QC_TRY(expect(tensor.range.min <= tensor.range.max, key, "min is greater than max"));
      std::string name = hex.empty() ? std::string(key.text) : llvm::fromHex(hex);
      if (!tensors.try_emplace(name, std::move(tensor)).second)
        return tree_.faultAt(key.place, "duplicated key ", quote(name));
    }
    return {};
  }

  YamlTree tree_;
};

} // namespace

Result<Profile> parseProfile(std::string_view text) {
  StandardFloats floats;
  return guardMemory([&] { return Reader(text).run(); });
}

Result<Profile> loadProfile(const std::filesystem::path &path) {
  return inFile(path, parseProfile(QC_TRY(readFile(path)).bytes));
}

} // namespace qc
