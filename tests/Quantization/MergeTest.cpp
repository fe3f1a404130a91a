// Profiles that are taken in parts, by shards or by lanes, against those of one plain run.
#include "Testing.h"

#include "qc/Quantization/ProfileMerger.h"
#include "qc/Quantization/Profiler.h"
#include "qc/Transforms/Transforms.h"

namespace qc::test {
namespace {

using Samples = std::vector<std::vector<Tensor>>;

Result<Profile> merged(const std::vector<Profile> &parts) {
  ProfileMerger merger;
  for (const Profile &part : parts)
    QC_TRY(merger.add(must(parseProfile(serializeProfile(part)))));
  return std::move(merger).finish();
}

/// Has channels that are NaN in some samples, tensors that are empty in some, and a rare branch.
Graph awkwardGraph() {
  Shape shape = {Dim::symbol("rows"), 3};
  auto branch = [&](const std::string &op) {
    Builder body;
    body.output("z", body.named(op).op(op, {body.input(op + " input", shape)}));
    return std::make_shared<const Graph>(must(body.finish()));
  };
  Builder b;
  ValueId x = b.input("x", shape);
  ValueId isRare = b.input("rare", {}, ElemKind::Bool);
  ValueId y = b.named("y").fullyConnected(x, b.constant(Random(1).floats({3, 3})));
  b.output("root", b.named("root").op("Sqrt", {y}));
  Graph graph = must(b.finish());
  NodeSpec choice{.op = "If", .operands = {isRare, y}, .bodies = {branch("Exp"), branch("Tanh")}};
  must(graph.addOutput("z", must(graph.addNode(choice))));
  return must(prepare(graph));
}

Samples awkwardSamples(Random &random, int64_t count) {
  Samples samples(count);
  for (std::vector<Tensor> &sample : samples) {
    float reach = random.pick({0.0F, 1e-3F, 1.0F, 30.0F});
    sample = {random.floats({random.integer(0, 2), 3}, -reach, reach),
              Tensor::scalar(random.chance(0.2F))};
  }
  return samples;
}

TEST(ProfileMerger, GivesTheBytesOfOneRun) {
  Graph graph = awkwardGraph();
  ProfileOptions options{{"interpreter", {.threads = 1}}};
  for (int seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Samples samples = awkwardSamples(random, random.integer(1, 6));
    std::vector<Samples> shards(random.integer(1, 5));
    for (const std::vector<Tensor> &sample : samples)
      shards[random.integer(0, std::ssize(shards) - 1)].push_back(sample);
    std::vector<Profile> parts;
    for (int64_t index = std::ssize(shards); index > 0; --index) {
      ProfileOptions ofShard = options;
      ofShard.shard = {{index, std::ssize(shards)}, "files"};
      parts.push_back(must(profile(graph, *samplesFromMemory(shards[index - 1]), ofShard)));
    }
    EXPECT_EQ(serializeProfile(must(merged(parts))),
              serializeProfile(must(profile(graph, *samplesFromMemory(samples), options))));
  }
}

TEST(ProfileMerger, RefusesWhatDoesNotBelongTogether) {
  auto shard = [](int64_t index, int64_t count, const std::string &files = "a") {
    return Profile{.shard = ProfileShard{{index, count}, files}};
  };
  auto withChannels = [](size_t count) {
    return Profile{.tensors = {{"x", {{0, 1}, {}, 1, std::vector<RealRange>(count)}}}};
  };
  EXPECT_TRUE(failsWith(merged({{"one"}, {}, {"two"}}), "another model"));
  EXPECT_TRUE(failsWith(merged({{"", 1, "unit"}, {"", 1, "raw"}}), "prepared as 'raw'"));
  EXPECT_TRUE(failsWith(merged({shard(1, 2), shard(1, 2)}), "shard 1/2 is given twice"));
  EXPECT_TRUE(failsWith(merged({shard(1, 3), shard(3, 3)}), "shard 2/3 is missing"));
  EXPECT_TRUE(failsWith(merged({shard(1, 2), shard(2, 2, "b")}), "other sample files"));
  EXPECT_TRUE(failsWith(merged({withChannels(2), withChannels(3)}), "tensor 'x'"));
  EXPECT_TRUE(merged({shard(1, 2), shard(1, 1, "b"), {}, shard(2, 2)}));
}

TEST(ProfileMerger, KeepsOnlyTheRangeOfAnEntryThatMeetsAHandWrittenOne) {
  Profile taken{.tensors = {{"x", {{1, 2}, {0, 0, {0, 1, 1}}, 1, {{1, 2}}}}}};
  Profile written{.tensors = {{"x", {{1.5, 9}}}}};
  Profile expected{.tensors = {{"x", {{1, 9}}}}};
  EXPECT_TRUE(must(merged({taken, written, taken})) == expected);
  EXPECT_TRUE(must(merged({written, taken})) == expected);
}

TEST(Lanes, RecordWhatOneThreadDoesAlsoOfABodysInput) {
  Graph graph = awkwardGraph();
  Random random(1);
  auto samples = samplesFromMemory(awkwardSamples(random, 40));
  Profile whole = must(profile(graph, *samples, {{"interpreter", {.threads = 1}}}));
  ProfileOptions options{{"interpreter", {.threads = 5}}};
  EXPECT_TRUE(must(profile(graph, *samples, options)) == whole);
  for (const auto &[name, tensor] : whole.tensors) {
    Ints shown;
    options.tensors = std::vector{name};
    options.alsoObserve = [&](int64_t index, auto &&...) { shown.push_back(index); };
    Profile part = must(profile(graph, *samples, options));
    EXPECT_TRUE(part.tensors.size() == 1 && part.tensors.at(name) == tensor) << name;
    EXPECT_TRUE(!shown.empty() && std::ranges::is_sorted(shown)) << name;
  }
}

TEST(Lanes, ReportTheEarliestFaultAndLetTheCallersExceptionsThrough) {
  Graph graph = awkwardGraph();
  Random random(2);
  Samples samples = awkwardSamples(random, 40);
  ProfileOptions options{{"interpreter", {.threads = 4}}};
  options.alsoObserve = [](int64_t index, auto &&...) {
    if (index > 30)
      throw std::logic_error("the caller's");
  };
  EXPECT_THROW((void)profile(graph, *samplesFromMemory(samples), options), std::logic_error);
  options.alsoObserve = {};
  samples[17][0] = samples[18][0] = samples[19][0] = Tensor();
  EXPECT_TRUE(failsWith(profile(graph, *samplesFromMemory(samples), options), "sample 17: "));
}

} // namespace
} // namespace qc::test
