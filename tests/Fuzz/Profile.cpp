// Reads the input as a profile, and writes, merges and quantizes with what is accepted.
#include "Fuzz.h"

#include "qc/Graph/Builder.h"
#include "qc/Quantization/ProfileMerger.h"
#include "qc/Quantization/Quantizer.h"

namespace qc::fuzz {
namespace {

/// Its tensors are x, h and y.
Graph makeModel() {
  Builder b;
  ValueId weights = b.constant(Tensor::of({2, 2}, std::vector<float>{1, -2, 30, 0.5}));
  ValueId x = b.input("x", {1, 2});
  ValueId h = b.node({.op = "FullyConnected", .operands = {x, weights}, .resultNames = {"h"}});
  b.output("y", b.node({.op = "FullyConnected", .operands = {h, weights}, .resultNames = {"y"}}));
  return must(b.finish(), "the model");
}

/// Each entry meets the one before it, as if that came from another shard.
void mergeNeighbours(const Profile &profile) {
  Profile rotated = profile;
  if (auto entry = rotated.tensors.begin(); entry != rotated.tensors.end())
    for (auto next = std::next(entry); next != rotated.tensors.end(); entry = next++)
      std::swap(entry->second, next->second);
  if (rotated.shard)
    rotated.shard->part.index = 1;
  ProfileMerger merger;
  if (!isAccepted(merger.add(profile)) || !isAccepted(merger.add(rotated)))
    return;
  if (Result<Profile> merged = std::move(merger).finish(); isAccepted(merged))
    must(parseProfile(serializeProfile(*merged)), "reading the merged profile");
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Result<Profile> profile = parseProfile(textOf(data, size));
  if (!isAccepted(profile))
    return 0;
  if (must(parseProfile(serializeProfile(*profile)), "reading the written profile") != *profile)
    report("the profile changes as it is written and read");
  mergeNeighbours(*profile);

  static const Graph model = makeModel();
  constexpr size_t schemas = 4, calibrations = 5;
  QuantizeOptions options{.schema = static_cast<Schema>(size % schemas),
                          .calibration = static_cast<Calibration>(size % calibrations),
                          .backend = "interpreter",
                          .threads = 1};
  if (profile->tensors.contains("x"))
    if (Result<QuantizedModel> result = quantize(model, *profile, options); isAccepted(result))
      must(result->graph.verify(), "verifying the quantized model");
  return 0;
}

} // namespace qc::fuzz
