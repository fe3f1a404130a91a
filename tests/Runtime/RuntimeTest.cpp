// The runtime and its thread pool, on hand-written steps.
#include "qc/Runtime/Runtime.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <csignal>
#include <cstring>
#include <thread>

namespace {

using Context = std::unique_ptr<QcContext, void (*)(QcContext *)>;
using Steps = std::vector<QcStep>;

/// The steps below find their state at the model's one output.
template <typename State>
State &stateOf(const QcFrame *frame) {
  return *static_cast<State *>(frame->outputs[0]);
}

QcModel modelOf(const Steps &steps, int64_t arenaBytes = 0) {
  return {steps.data(), std::ssize(steps), nullptr, arenaBytes, 0, 1, {}};
}

Context create(const QcModel &model, int threads) { return {qcCreate(&model, threads), qcDestroy}; }

int runOn(const Context &context, void *state) { return qcRun(context.get(), nullptr, &state); }

using Counts = std::vector<std::atomic<int>>;

void countTiles(const QcFrame *frame, int64_t first, int64_t end) {
  for (int64_t tile = first; tile < end; ++tile)
    ++stateOf<Counts>(frame).at(tile);
}

TEST(ThreadPool, RunsEveryTileOnce) {
  constexpr int runs = 200;
  Steps steps;
  for (int64_t tiles : {1000, 0, 1, 2, 3, 7, 64, 257})
    steps.push_back({countTiles, tiles, tiles != 64});
  QcModel model = modelOf(steps);
  for (int threads : {0, 1, 2, 3, 5, 16}) {
    Context context = create(model, threads);
    Counts counts(1000);
    for (int i = 0; i < runs; ++i)
      ASSERT_EQ(runOn(context, &counts), QcOk);
    for (int64_t tile = 0; tile < std::ssize(counts); ++tile) {
      auto hasTile = [&](const QcStep &step) { return tile < step.tileCount; };
      ASSERT_EQ(counts[tile], runs * std::ranges::count_if(steps, hasTile))
          << "tile " << tile << " on " << threads << " threads";
    }
  }
}

constexpr int64_t scratchBytes = 128;

/// Counts the tiles during which another thread wrote to this one's scratch memory.
void holdScratch(const QcFrame *frame, int64_t first, int64_t end) {
  for (int64_t tile = first; tile < end; ++tile) {
    std::memset(frame->scratch, static_cast<char>(tile), scratchBytes);
    std::this_thread::yield();
    stateOf<std::atomic<int>>(frame) += std::count(frame->scratch, frame->scratch + scratchBytes,
                                                   static_cast<char>(tile)) != scratchBytes;
  }
}

TEST(ThreadPool, GivesEachThreadItsOwnScratchMemory) {
  Steps steps = {{holdScratch, 100, 1}};
  QcModel model = modelOf(steps, 64);
  model.scratchBytes = scratchBytes;
  std::atomic<int> clashes = 0;
  ASSERT_EQ(runOn(create(model, 4), &clashes), QcOk);
  EXPECT_EQ(clashes, 0);
  EXPECT_GE(qcWorkspaceSize(&model), 64 + scratchBytes);
}

constexpr int64_t rowLength = 501;
using Rows = std::array<std::array<int, rowLength>, 2>;

/// Reads what the step before wrote at the other end, which another thread was dealt.
template <int From>
void mirrorAndIncrement(const QcFrame *frame, int64_t first, int64_t end) {
  Rows &rows = stateOf<Rows>(frame);
  for (int64_t tile = first; tile < end; ++tile)
    rows[1 - From][tile] = rows[From][rowLength - 1 - tile] + 1;
}

TEST(ThreadPool, FinishesAStepBeforeTheNextInEachContext) {
  Steps steps = {{mirrorAndIncrement<0>, rowLength, 1}, {mirrorAndIncrement<1>, rowLength, 1}};
  QcModel model = modelOf(steps);
  std::vector<std::jthread> callers;
  for (int threads : {2, 3})
    callers.emplace_back([&model, threads] {
      Context context = create(model, threads);
      Rows rows{};
      for (int i = 0; i < 2000; ++i)
        runOn(context, &rows);
      EXPECT_EQ(std::ranges::count(rows[0], 4000), rowLength);
    });
}

/// Each tile waits for all the others to start, so each needs a thread of its own.
struct Meeting {
  static constexpr int size = 3;
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<int> arrived, gaveUp, roundingToNearest, workersBlockingSignals;

  static void attend(const QcFrame *frame, int64_t, int64_t) {
    auto &meeting = stateOf<Meeting>(frame);
    volatile float tiny = 1e-20F;
    meeting.roundingToNearest += 1 + tiny == 1;
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    if (std::this_thread::get_id() != meeting.caller)
      meeting.workersBlockingSignals += sigismember(&blocked, SIGINT);
    ++meeting.arrived;
    auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    while (meeting.arrived < size && std::chrono::steady_clock::now() < deadline)
      std::this_thread::yield();
    meeting.gaveUp += meeting.arrived < size;
  }
};

TEST(ThreadPool, WakesWorkersThatFellAsleep) {
  Steps steps = {{Meeting::attend, Meeting::size, 1}};
  QcModel model = modelOf(steps);
  Context context = create(model, Meeting::size);
  // The pauses fall before, around and after the moment at which a worker goes to sleep.
  for (int pause = 0; pause < 20'000; pause += 10 + pause / 8) {
    Meeting meeting{};
    ASSERT_EQ(runOn(context, &meeting), QcOk);
    ASSERT_EQ(meeting.gaveUp, 0) << "after a pause of " << pause << " microseconds";
    std::this_thread::sleep_for(std::chrono::microseconds(pause));
  }
}

TEST(ThreadPool, KeepsTheHostsRoundingAndSignalsToTheHost) {
  Steps steps = {{Meeting::attend, Meeting::size, 1}};
  QcModel model = modelOf(steps);
  Meeting meeting{};
  std::fesetround(FE_UPWARD);
  runOn(create(model, Meeting::size), &meeting);
  volatile float tiny = 1e-20F;
  volatile float sum = 1 + tiny;
  std::fesetround(FE_TONEAREST);
  EXPECT_GT(sum + 0, 1) << "the caller's mode was not put back";
  EXPECT_EQ(meeting.roundingToNearest, Meeting::size);
  EXPECT_EQ(meeting.workersBlockingSignals, Meeting::size - 1);
}

constexpr int64_t arenaBytes = 100;

void fillArena(const QcFrame *frame, int64_t, int64_t) {
  std::memset(frame->arena, 1, arenaBytes);
  stateOf<char *>(frame) = frame->arena;
}

TEST(Runtime, AlignsTheArenaInsideAnyWorkspace) {
  Steps steps = {{fillArena, 1, 0}};
  QcModel model = modelOf(steps, arenaBytes);
  std::vector<char> memory(qcWorkspaceSize(&model) + 64);
  for (int shift = 0; shift < 64; ++shift) {
    char *workspace = &memory[shift], *arena = nullptr;
    void *state = static_cast<void *>(&arena);
    ASSERT_EQ(qcRunIn(&model, workspace, nullptr, &state), QcOk);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(arena) % 64, 0);
    EXPECT_TRUE(arena >= workspace && arena + arenaBytes <= workspace + qcWorkspaceSize(&model));
  }
}

TEST(Runtime, JumpsAndFails) {
  auto holds = [](const QcFrame *) -> int64_t { return 1; };
  Steps steps = {{.evaluate = holds, .action = QcJumpIf, .jumpTarget = 2},
                 {countTiles, 3, 0},
                 {countTiles, 2, 0},
                 {.evaluate = holds, .action = QcFailIf, .failure = "the reason"},
                 {countTiles, 3, 0}};
  QcModel model = modelOf(steps);
  Counts counts(3);
  void *state = &counts;
  auto context = create(model, 1);
  EXPECT_EQ(qcRun(context.get(), nullptr, &state), QcBadInput);
  EXPECT_STREQ(qcFailure(context.get()), "the reason");
  EXPECT_EQ(std::vector<int>(counts.begin(), counts.end()), (std::vector{1, 1, 0}));
}

TEST(Runtime, RefusesNullArguments) {
  Steps steps = {{countTiles, 1, 0}};
  QcModel model = modelOf(steps);
  model.inputCount = 1;
  Context context = create(model, 1);
  Counts counts(1);
  void *given = &counts, *null = nullptr;
  for (int status : {qcRun(nullptr, &given, &given), qcRun(context.get(), nullptr, &given),
                     qcRun(context.get(), &null, &given), qcRun(context.get(), &given, nullptr),
                     qcRun(context.get(), &given, &null), qcRunIn(&model, nullptr, &given, &given)})
    EXPECT_EQ(status, QcNullArgument);
  EXPECT_EQ(counts[0], 0);
  qcDestroy(nullptr);
}

TEST(Runtime, RefusesAProcessorThatLacksAFeature) {
  Steps steps = {{countTiles, 1, 0}};
  for (int word = 0; word < QcFeatureWords; ++word) {
    QcModel model = modelOf(steps);
    EXPECT_EQ(qcCheckProcessor(&model), QcOk);
    model.requiredFeatures[word] = UINT32_MAX; // Each word has reserved bits.
    std::vector<char> workspace(qcWorkspaceSize(&model));
    Counts counts(1);
    void *state = &counts;
    EXPECT_EQ(create(model, 1), nullptr);
    EXPECT_EQ(qcRunIn(&model, workspace.data(), nullptr, &state), QcUnsupportedProcessor);
    EXPECT_EQ(counts[0], 0);
  }
}

TEST(Runtime, GivesNoContextWithoutThreadsOrMemory) {
  Steps steps = {{countTiles, 9, 1}};
  EXPECT_EQ(create(modelOf(steps), -1), nullptr);
  EXPECT_EQ(create(modelOf(steps, int64_t{1} << 60), 2), nullptr);
}

TEST(Runtime, EachStatusHasAText) {
  for (int status = -1; status <= QcDeviceFailure + 1; ++status)
    EXPECT_EQ(qcStatusText(status) == std::string("unknown status"),
              status < 0 || status > QcDeviceFailure);
}

} // namespace
