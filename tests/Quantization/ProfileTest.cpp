// The profiler and the profile's file.
#include "Testing.h"

#include "qc/Quantization/Profiler.h"

#include <cfloat>
#include <cmath>
#include <numeric>

namespace qc::test {
namespace {

using namespace std::string_literals;
using Samples = std::vector<std::vector<Tensor>>;

Profile profileOf(const Graph &graph, Samples samples, const RunOptions &options) {
  return must(profile(graph, *samplesFromMemory(std::move(samples)), {options}));
}

/// Its outputs are a, b and c, and they are also the names of their values.
Graph twoConvolutions(uint64_t seed) {
  Random random(seed);
  Builder b;
  ValueId x = b.input("x", {2, 3, Dim::symbol("height"), 9});
  ValueId first = b.constant(random.floats({21, 3, 3, 3}));
  ValueId second = b.constant(random.floats({5, 21, 3, 3}));
  ValueId a = b.named("a").conv(x, first);
  ValueId relu = b.named("b").relu(a);
  b.output("a", a);
  b.output("b", relu);
  b.output("c", b.named("c").conv(relu, second, {}, {.pads = {1, 1, 1, 1}}));
  return must(b.finish());
}

TensorProfile naiveProfile(const std::vector<Tensor> &tensors) {
  int64_t channels = tensors[0].extents()[1];
  RealRange none{INFINITY, -INFINITY};
  TensorProfile expected{none, {}, 1, std::vector(channels, none), Ints(channels)};
  for (const Tensor &tensor : tensors) {
    std::span<const float> values = tensor.values<float>();
    expected.histogram.add(values);
    int64_t area = denseStrides(tensor.extents())[1];
    std::vector<double> sums(channels);
    for (int64_t i = 0; i < tensor.size(); ++i)
      sums[i / area % channels] += std::nearbyint(values[i] * 0x1p24) / 0x1p24;
    for (int64_t c = 0; c < channels; ++c)
      expected.channelSums[c] += std::llround(sums[c] * 65536);
    expected.valuesPerChannel += tensor.size() / channels;
    for (int64_t i = 0; i < tensor.size(); ++i)
      for (RealRange *range : {&expected.range, &expected.channelRanges[i / area % channels]})
        *range = {std::min(range->min, values[i]), std::max(range->max, values[i])};
  }
  return expected;
}

TEST(Profiler, RecordsEveryTensorWhateverTheOrderAndThreads) {
  Graph graph = twoConvolutions(1);
  Random random(2);
  Samples samples = {{random.floats({2, 3, 8, 9})}, {random.floats({2, 3, 3, 9}, -9, 9)}};
  for (const std::string &backend : backendNames()) {
    SCOPED_TRACE(backend);
    RunOptions options{backend, {.threads = 1, .isReproducible = true}};
    Profile recorded = profileOf(graph, samples, options);
    EXPECT_EQ(recorded.sampleCount, 2);
    EXPECT_EQ(recorded.tensors.size(), 4);
    EXPECT_TRUE(recorded.tensors.at("x") == naiveProfile({samples[0][0], samples[1][0]}));
    std::vector<Tensor> first = run(graph, samples[0], options);
    std::vector<Tensor> second = run(graph, samples[1], options);
    for (size_t i = 0; i < first.size(); ++i)
      EXPECT_TRUE(recorded.tensors.at(graph.outputs()[i].name) ==
                  naiveProfile({first[i], second[i]}));
    Profile reversed = profileOf(graph, {samples[1], samples[0]}, {backend, {.threads = 2}});
    EXPECT_EQ(serializeProfile(reversed), serializeProfile(recorded));
  }
}

TEST(Profiler, RecordsChosenTensorsAndShowsThemInOrder) {
  Graph graph = twoConvolutions(1);
  Random random(3);
  Samples samples(40);
  for (std::vector<Tensor> &sample : samples)
    sample = {random.floats({2, 3, 5, 9})};
  std::map<std::string, Ints> shown = {{"x", {}}, {"b", {}}};
  ProfileOptions options{.run = {.compile = {.threads = 3}}, .tensors = {{"x", "b", "unknown"}}};
  options.alsoObserve = [&](int64_t index, const std::string &name, const TensorView &view) {
    shown.at(name).push_back(index);
    if (name == "x")
      EXPECT_EQ(*view.data, samples[index][0].values<float>()[0]);
  };
  Profile part = must(profile(graph, *samplesFromMemory(samples), options));
  Profile whole = profileOf(graph, samples, {.compile = {.threads = 1}});
  std::erase_if(whole.tensors, [&](const auto &entry) { return !shown.contains(entry.first); });
  EXPECT_TRUE(part == whole);
  Ints inOrder(samples.size());
  std::iota(inOrder.begin(), inOrder.end(), 0);
  EXPECT_EQ(shown["x"], inOrder);
  EXPECT_EQ(shown["b"], inOrder);
}

TEST(Profiler, CountsNonFiniteValuesAndLeavesThemOutOfRanges) {
  Builder b;
  ValueId x = b.input("x", {4});
  b.output("y", b.named("log").op("Log", {x}));
  b.output("z", b.named("never").div(x, b.scalar(0)));
  Profile recorded =
      profileOf(must(b.finish()), {{Tensor::of<float>({4}, {-1, 0, 1, 100})}}, {"interpreter"});
  const TensorProfile &log = recorded.tensors.at("log");
  EXPECT_EQ(log.range.min, 0);
  EXPECT_NEAR(log.range.max, std::log(100), 1e-5);
  EXPECT_EQ(log.histogram.nonFinite, 2);
  EXPECT_EQ(log.histogram.total(), 2);
  EXPECT_EQ(recorded.tensors.at("never").range, RealRange());
}

TEST(Profiler, RefusesMissingAndMisshapenSamples) {
  Graph graph = twoConvolutions(1);
  ProfileOptions options{{"interpreter"}};
  EXPECT_TRUE(failsWith(profile(graph, *samplesFromMemory({}), options), "no samples"));
  EXPECT_TRUE(failsWith(profile(graph, *samplesFromMemory({{Tensor()}}), options), "'x'"));
}

TEST(Profile, GivesChannelMeansUnlessSumsMayHaveWrapped) {
  TensorProfile tensor{{}, {}, 1, {{-1, 1}, {0, 8}}, {-65536, 6 * 65536}, 4};
  EXPECT_EQ(tensor.channelMeans(), (std::vector{-0.25, 1.5}));
  tensor.channelRanges[1].max = 1e14;
  EXPECT_TRUE(tensor.channelMeans().empty());
}

TEST(Profile, BelongsToOneModel) {
  Graph graph = twoConvolutions(1);
  Profile ofGraph{digestOfGraph(graph)};
  EXPECT_TRUE(checkProfileIsFor(ofGraph, twoConvolutions(1), "file-xxh3:1"));
  EXPECT_TRUE(failsWith(checkProfileIsFor(ofGraph, twoConvolutions(2), ""), "another model"));
  EXPECT_TRUE(checkProfileIsFor({"file-xxh3:1"}, graph, "file-xxh3:1"));
  EXPECT_TRUE(failsWith(checkProfileIsFor({"file-xxh3:1"}, graph, "file-xxh3:2"), "another model"));
  EXPECT_TRUE(checkProfileIsFor({}, graph, "file-xxh3:2"));
}

TEST(ProfileFile, RoundTripsExactly) {
  Profile original{"file-xxh3:0123456789abcdef", 7, "mean: \"1\"\n# no comment"};
  EXPECT_TRUE(must(parseProfile(serializeProfile(original))) == original);
  EXPECT_TRUE(must(parseProfile(serializeProfile({}))) == Profile());

  TensorProfile full{{-FLT_MAX, 0.1F}, {}, 2, {{1e-45F, 0.123F}, {-1e-5F, 1e20F}}};
  for (int exponent = -9; exponent <= 9; ++exponent)
    full.channelRanges.push_back({0, std::ldexp(1.0F, exponent)});
  full.histogram.add(std::vector{-1.0F, 0.0F, 2.5F, NAN});
  full.histogram.counts[0] = UINT64_MAX;
  for (const std::string &name :
       {""s, "123"s, "a: b"s, " #'\"\\"s, "#1"s, "two\nlines\t"s, "größe\u2028"s, "nul\0"s, "\xff"s,
        "~"s, "<<"s, std::string(1000, 'n'), std::string(5000, 'n')})
    original.tensors[name] = full;
  original.tensors["bare"] = {{1, 2}};
  original.tensors["all zero"] = {{}, {.zeros = 3}, 0};
  std::string text = serializeProfile(original);
  EXPECT_TRUE(must(parseProfile(text)) == original);
  EXPECT_NE(text.find("\"123\":"), std::string::npos);
}

/// Users keep their profiles, so this text must load in every later version.
TEST(ProfileFile, ReadsAndWritesVersion1) {
  std::string text = R"(version: 1
model: "file-xxh3:0123456789abcdef"
samples: 2
images: "imagenet"
tensors:
  "x": { min: -0.5, max: 1.0e+10, histogram: { zeros: 4, non_finite: 5, width_exponent: 33, first_bin: -1, counts: [ 1, 2, 3 ] }, channels: { axis: 1, min: [ -0.5, 0 ], max: [ 1, 1.0e+10 ], count: 5, sum: [ -65536, 0 ] } }
)";
  TensorProfile x{
      {-0.5, 1e10}, {33, -1, {1, 2, 3}, 4, 5}, 1, {{-0.5, 1}, {0, 1e10}}, {-65536, 0}, 5};
  Profile expected{"file-xxh3:0123456789abcdef", 2, "imagenet", {{"x", x}}};
  EXPECT_TRUE(must(parseProfile(text)) == expected);
  EXPECT_EQ(serializeProfile(expected), text);
}

TEST(ProfileFile, CanBeWrittenByHand) {
  Profile expected{.tensors = {{"input", {{0, 1}}}, {"conv1_out", {{-3.5, 6}}}}};
  EXPECT_TRUE(must(parseProfile("tensors:\n  input: {min: 0, max: 1}\n"
                                "  conv1_out: # a comment\n    min: -3.5\n    max: +6e0")) ==
              expected);
}

TEST(ProfileFile, CanBeWrittenByAScript) {
  Profile expected{.tensors = {{"a", {{0, 1}}}, {"null", {{0, 1}}}}};
  EXPECT_TRUE(must(parseProfile("model: null\nimages:\ntensors:\n  a: &id001\n    histogram: ~\n"
                                "    max: 1.0\n    min: 1.0e-50\n  null: *id001\n")) == expected);
  EXPECT_TRUE(
      must(parseProfile(R"({"tensors": {"a": {"min":0,"max":1}, "null":{"min":0,"max":1}}})")) ==
      expected);
}

TEST(ProfileFile, NamesTheLineOfAFault) {
  auto entry = [](const std::string &more) { return "tensors:\n  x: {min: 0, " + more + "}\n"; };
  auto histogram = [&](const std::string &more) {
    return entry("max: 1, histogram: {width_exponent: " + more + "}");
  };
  std::vector<std::pair<std::string, std::string>> cases = {
      {"", "line 1: a profile is a YAML mapping"},
      {"[1]", "line 1: a profile is a YAML mapping"},
      {"samples: 3", "line 1: missing required key 'tensors'"},
      {"version: 2\nnew: 1", "line 1: the profile has format version 2"},
      {"tensors: {}\ntensor: {}", "line 2: unknown key 'tensor'"},
      {"tensors: {}\nmodel: \"a\xfe\"", "line 2: expected text in UTF-8"},
      {"tensors: {}\nimages: \"\\ud800\"", "line 2: expected text in UTF-8"},
      {"tensors: [1]", "line 1: not a mapping"},
      {"tensors:\n  x: 1", "line 2: not a mapping"},
      {"tensors:\n  x: {min: 0", "line 2: "},
      {"tensors: {}\n---\ntensors: {}", "line 3: a profile is one YAML document"},
      {entry("max: 1") + "  x: {min: 0, max: 1}", "line 3: duplicated"},
      {entry("mx: 1"), "line 2: unknown key 'mx'"},
      {entry(""), "line 2: missing required key 'max'"},
      {entry("max:1"), "line 2: unknown key 'max:1'; put a space"},
      {entry("max: 1_000"), "line 2: expected a finite float32 number, found '1_000'"},
      {"tensors:\n  x:\n    min:\n    max: 1", "line 3: expected a finite"},
      {"tensors:\n  x:\n\tmin: 0", "line 3: YAML is indented with spaces"},
      {"tensors:\n  x: *y", "line 2: no anchor is named 'y'"},
      {"tensors: {}\nshard: {index: 3, count: 2}", "line 2: a shard's index"},
      {entry("max: 1, channels: {axis: 1, min: [], max: [], empty: [0]}"),
       "line 2: there is no channel 0"},
      {entry("max: -1"), "line 2: min is greater than max"},
      {entry("max: nan"), "line 2: expected a finite"},
      {entry("max: 1e39"), "line 2: expected a finite"},
      {entry("max: 1, name_hex: zz"), "line 2: name_hex"},
      {entry("max: 1, \"a\\nb\": 1"), "line 2: unknown key 'a\\x0ab'"},
      {entry("max: 1, channels: {axis: 1, min: [0], max: []}"), "line 2: channels need"},
      {entry("max: 1, channels: {axis: 1, min: [], max: [], sum: [1]}"),
       "line 2: channels need one sum"},
      {histogram("127, first_bin: 0, counts: [1, 1, 1]"), "line 2: a histogram's bins reach past"},
      {histogram("999, first_bin: 0, counts: []"), "line 2: width_exponent"},
      {histogram("0, first_bin: -1, counts: [1]"), "line 2: a histogram's bins"},
      {histogram("0, first_bin: 0, counts: [-1]"), "line 2: invalid number"},
      {"tensors:\n  x: " + std::string(100000, '['), "line 2: nested too deeply"},
  };
  testing::internal::CaptureStderr();
  for (const auto &[text, message] : cases)
    EXPECT_TRUE(failsWith(parseProfile(text), message)) << text.substr(0, 100);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_TRUE(failsWith(loadProfile("no-such-profile.yaml"), "no-such-profile.yaml"));
}

TEST(ProfileFile, SurvivesDamage) {
  TensorProfile tensor{{-1, 1}, {0, -1, {1, 2}, 3}, 1, {{-1, 1}}};
  std::string whole = serializeProfile({"digest", 1, "recipe", {{"x", tensor}, {"\xff", tensor}}});
  Random random(3);
  std::string marks = "0{}[]:,-?*&!|>'\"%#\n\t \0\xff"s;
  for (int i = 0; i < 5000; ++i) {
    std::string text = whole.substr(0, random.chance() ? whole.size() : random.integer(1, 200));
    for (int64_t edits = random.integer(0, 3); edits > 0; --edits)
      text[random.integer(0, std::ssize(text) - 1)] = marks[random.integer(0, marks.size() - 1)];
    Result<Profile> parsed = parseProfile(text);
    if (parsed)
      EXPECT_TRUE(must(parseProfile(serializeProfile(*parsed))).tensors == parsed->tensors) << text;
    else
      EXPECT_EQ(parsed.error().message.find('\n'), std::string::npos) << text;
  }
}

} // namespace
} // namespace qc::test
