#include "Matching.h"

#include "ChannelAxes.h"

#include "qc/Tensor/Codes.h"

#include <ranges>

namespace qc {
namespace {

constexpr std::string_view rescaledSuffix = "_scaled";

/// What qc and ONNX Runtime append to a tensor's name.
constexpr std::array<std::string_view, 7> suffixes = {rescaledSuffix,
                                                      "_quantized",
                                                      "_rescaled",
                                                      "_dequantized",
                                                      "_QuantizeLinear_Input",
                                                      "_QuantizeLinear_Output",
                                                      "_DequantizeLinear_Output"};

/// Takes off the outermost thing that a quantizer added to a name.
bool peel(std::string_view &name, bool &isRescaled) {
  // Underscores follow where the name with its suffix was taken, so that name is another tensor's.
  std::string_view wanted = name.substr(0, name.find_last_not_of('_') + 1);
  for (std::string_view suffix : suffixes)
    if (wanted.ends_with(suffix)) {
      name = wanted.substr(0, wanted.size() - suffix.size());
      isRescaled |= suffix == rescaledSuffix;
      return true;
    }
  if (name.ends_with('_')) {
    name.remove_suffix(1);
    return true;
  }
  // NNCF puts a count after the name as well.
  for (std::string_view prefix : {"q_output_", "dq_output_"})
    if (name.starts_with(prefix)) {
      name.remove_prefix(prefix.size());
      name = name.substr(0, name.rfind('_'));
      return true;
    }
  return false;
}

bool mayBeEqual(const Dim &a, const Dim &b) { return !a.isConstant() || !b.isConstant() || a == b; }

class Matcher {
public:
  Matcher(const Graph &reference, const Graph &quantized)
      : reference_(reference), quantized_(quantized), axes_(findChannelAxes(reference)),
        referenceDims_(reference.freeDims()), quantizedDims_(quantized.freeDims()),
        versions_(reference.values().size()), uses_(reference) {}

  std::vector<Match> run() {
    for (size_t i = 0; i < quantized_.values().size(); ++i)
      addByName(static_cast<ValueId>(i));
    for (size_t i = 0; i < reference_.outputs().size(); ++i)
      add(reference_.outputs()[i].value, {quantized_.outputs()[i].value});
    for (const Node &node : reference_.nodes())
      if (node.is("Relu") || node.is("Clip"))
        claimForActivation(node);
    std::vector<Match> matches;
    for (size_t i = 0; i < versions_.size(); ++i)
      if (std::optional<Match> match = choose(static_cast<ValueId>(i)))
        matches.push_back(*match);
    return matches;
  }

private:
  static bool isComparable(const Value &value, const std::set<std::string> &freeDims) {
    std::set<std::string> sizes;
    for (const Dim &dim : value.type.shape())
      dim.collectSymbols(sizes);
    return !value.constant && value.type.real().kind() == ElemKind::Float32 &&
           std::ranges::includes(freeDims, sizes);
  }

  void add(ValueId original, Version version) {
    const Value &theirs = reference_.value(original), &ours = quantized_.value(version.value);
    if (isComparable(theirs, referenceDims_) && isComparable(ours, quantizedDims_) &&
        !theirs.type.isQuantized() && (!version.isRescaled || axes_[indexOf(original)]) &&
        std::ranges::equal(theirs.type.shape(), ours.type.shape(), mayBeEqual))
      versions_[indexOf(original)].push_back(version);
  }

  void addByName(ValueId id) {
    std::string_view name = quantized_.value(id).name;
    bool isRescaled = false;
    do {
      if (std::optional<ValueId> original = reference_.findValue(std::string(name)))
        return add(*original, {id, isRescaled});
    } while (peel(name, isRescaled));
  }

  /// Where saturating does an activation's work, a quantizer may drop the node and leave its result
  /// under the name of its operand.
  void claimForActivation(const Node &node) {
    float min = node.is("Relu") ? 0 : node.attributes.real("min");
    auto saturates = [&](Version version) {
      const Type &type = quantized_.type(version.value);
      if (!type.isQuantized())
        return false;
      const Quantization &codes = type.quantization();
      return quantizeValue(min, codes.scales[0], codes.offsets[0], codes.storage) <=
             codes.lowestCode();
    };
    std::vector<Version> &before = versions_[indexOf(node.operands[0])];
    std::vector<Version> &after = versions_[indexOf(node.result())];
    if (!before.empty() && saturates(before[0]) && reference_.producer(node.operands[0]) &&
        uses_.soleReader(node.operands[0])) {
      after.insert(after.begin(), before.begin(), before.end());
      before.clear();
    }
  }

  std::optional<Match> choose(ValueId original) const {
    const std::vector<Version> &versions = versions_[indexOf(original)];
    if (versions.empty())
      return std::nullopt;
    Match match{original, std::ranges::min(versions, {}, &Version::isRescaled), std::nullopt,
                axes_[indexOf(original)]};
    auto width = [&](Version version) { return sizeOf(quantized_.type(version.value).kind()); };
    for (Version version : versions)
      if (const Type &type = quantized_.type(version.value);
          type.isQuantized() && !type.quantization().axis &&
          (!match.codes || width(version) < width(*match.codes)))
        match.codes = version;
    if (isOnlyMoved(match) && !uses_.isOutput(original))
      return std::nullopt;
    return match;
  }

  /// Such a layer causes no error, and showing its result would keep a backend from fusing it away.
  bool isOnlyMoved(const Match &match) const {
    const Node *producer = reference_.producer(match.reference);
    if (!producer || producer->op->rule != QuantRule::PassesThrough || producer->is("MaxPool"))
      return false;
    if (!match.codes)
      return true;
    const Node *twin = quantized_.producer(match.codes->value);
    return twin && twin->op == producer->op && std::ranges::all_of(twin->operands, [&](ValueId id) {
             const Type &type = quantized_.type(id);
             return type.isQuantized()
                        ? type.quantization() == quantized_.type(twin->result()).quantization()
                        : !isFloat(type.kind());
           });
  }

  const Graph &reference_;
  const Graph &quantized_;
  std::vector<std::optional<int>> axes_;
  std::set<std::string> referenceDims_, quantizedDims_;
  std::vector<std::vector<Version>> versions_; // By value of the reference.
  Uses uses_;
};

} // namespace

std::vector<Match> matchTensors(const Graph &reference, const Graph &quantized) {
  return Matcher(reference, quantized).run();
}

std::vector<std::optional<size_t>> layersOfValues(const Graph &graph, const ValueIds &ends) {
  std::vector<std::optional<size_t>> layers(graph.values().size());
  std::vector<bool> isEnd(layers.size());
  for (size_t layer = 0; layer < ends.size(); ++layer) {
    layers[indexOf(ends[layer])] = layer;
    isEnd[indexOf(ends[layer])] = true;
  }
  for (const Node &node : std::views::reverse(graph.nodes())) {
    std::optional<size_t> &layer = layers[indexOf(node.result())];
    for (ValueId result : node.results)
      layer = layer ? layer : layers[indexOf(result)];
    for (ValueId operand : node.operands)
      if (layer && !isEnd[indexOf(operand)])
        layers[indexOf(operand)] = layer;
  }
  return layers;
}

} // namespace qc
