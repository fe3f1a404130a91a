// Runs a plan's steps. The host follows them and records launches until it needs a value that only
// the device has. Most models need none, so a run is one command buffer and one submit, and the
// next run with the same sizes submits the same buffer again.
#include "../Processor.h"
#include "LoadedPlan.h"
#include "Sizes.h"

namespace qc::vulkan {

class Session {
public:
  bool open(const LoadedPlan &loaded, Failure &failure) {
    loaded_ = &loaded;
    device_ = loaded.device;
    const Image &image = *loaded.image;
    steps_ = image[loaded.plan->steps];
    for (Recording &recording : recordings_) {
      recording.before = allocate<int64_t>(2 * image.sizeCount, failure);
      if (!recording.before)
        return false;
      recording.after = recording.before + image.sizeCount;
    }
    return sizes_.open(image, failure) &&
           arena_.open(*device_, loaded.plan->arenaBytes, Memory::OnDevice, "the arena", failure) &&
           staging_.open(*device_, image.stagingBytes, Memory::SharedWithHost, "inputs and outputs",
                         failure) &&
           commands_.open(*device_, failure);
  }

  void close() const {
    api().vkDestroyQueryPool(device_->handle, timestamps_, nullptr);
    commands_.close();
    staging_.close(*device_);
    arena_.close(*device_);
    sizes_.close();
    for (const Recording &recording : recordings_)
      free(recording.before);
  }

  bool run(int64_t *sizes, const void *const *inputs, void *const *outputs, const Watcher &watcher,
           Failure &failure) {
    watcher_ = watcher;
    if (watcher.timed && !openTimestamps(failure))
      return false;
    sizes_.assign(sizes);
    for (const Step &step : steps_)
      if (step.answer != Step::noAnswer)
        answerOf(step) = 0;
    for (const Transfer &input : image()[image().inputs])
      copyBytes(staging_.mapped + input.stagingOffset, *inputs++, sizes_[input.bytes]);
    for (int64_t first = start;;) {
      int64_t stop = 0;
      if (!runFrom(first, stop, failure))
        return false;
      if (stop == steps_.count)
        break;
      first = resume(stop);
    }
    for (const Transfer &output : image()[image().outputs])
      copyBytes(*outputs++, staging_.mapped + output.stagingOffset, sizes_[output.bytes]);
    sizes_.copyTo(sizes);
    return true;
  }

private:
  /// Before the first step, which a loop may come back to.
  static constexpr int64_t start = -1;
  /// A long loop is cut into command buffers of this many launching steps.
  static constexpr int maxLaunches = 4096;

  /// The commands from one step up to where the host has to wait, for one setting of the sizes.
  struct Recording {
    int64_t lastUse; ///< Zero if it cannot be used again.
    int64_t first;
    int64_t stop;
    int64_t *before;
    int64_t *after;
  };

  const Api &api() const { return device_->api; }
  const Image &image() const { return *loaded_->image; }
  bool isWatched() const { return watcher_.launched || watcher_.timed || watcher_.shown; }
  int64_t &answerOf(const Step &step) const {
    return *reinterpret_cast<int64_t *>(staging_.mapped + step.answer);
  }

  static void copyBytes(void *to, const void *from, int64_t bytes) {
    if (bytes > 0)
      memcpy(to, from, bytes);
  }

  bool runFrom(int64_t first, int64_t &stop, Failure &failure) {
    int chosen = 0;
    bool isRecorded = false;
    for (int i = 0; i < Commands::count && !isRecorded; ++i) {
      const Recording &known = recordings_[i];
      isRecorded =
          known.lastUse > 0 && !isWatched() && known.first == first && sizes_.equal(known.before);
      if (isRecorded || known.lastUse < recordings_[chosen].lastUse)
        chosen = i;
    }
    Recording &recording = recordings_[chosen];
    recording.lastUse = 0;
    if (!isRecorded && !record(first, chosen, failure))
      return false;
    recording.lastUse = isWatched() ? 0 : ++uses_;
    sizes_.assign(recording.after);
    stop = recording.stop;
    return commands_.submitAndWait(chosen, "running the model", failure) &&
           (!watcher_.timed || reportTimes(failure)) && passesChecks(stop, failure);
  }

  bool record(int64_t first, int position, Failure &failure) {
    Recording &recording = recordings_[position];
    recording.first = first;
    sizes_.copyTo(recording.before);
    if (!commands_.begin(position, failure))
      return false;
    commands_.barrier(shaderStage | copyStage, shaderStage | copyStage);
    if (first == start) {
      for (const Transfer &input : image()[image().inputs])
        commands_.copy(staging_, input.stagingOffset, arena_, input.arenaOffset,
                       sizes_[input.bytes]);
      commands_.barrier(copyStage, shaderStage);
    }
    recording.stop = recordSteps(first == start ? 0 : first);
    commands_.barrier(shaderStage, copyStage | hostStage);
    if (recording.stop == steps_.count)
      for (const Transfer &output : image()[image().outputs])
        fetch(output);
    else if (steps_[recording.stop].action == Step::Show)
      fetch(steps_[recording.stop].shown);
    commands_.barrier(copyStage, hostStage);
    sizes_.copyTo(recording.after);
    return commands_.end(failure);
  }

  void fetch(const Transfer &transfer) {
    commands_.copy(arena_, transfer.arenaOffset, staging_, transfer.stagingOffset,
                   sizes_[transfer.bytes]);
  }

  /// Returns the step at which the host has to wait.
  int64_t recordSteps(int64_t position) {
    launchCount_ = 0;
    if (watcher_.timed) {
      api().vkCmdResetQueryPool(commands_.present(), timestamps_, 0, maxLaunches + 1);
      stampTime();
    }
    while (position < steps_.count && !mustWaitAt(steps_[position]))
      if (const Step &step = steps_[position]; step.action == Step::Launch)
        launch(position++);
      else
        position = steer(position, sizes_[step.value]);
    return position;
  }

  bool mustWaitAt(const Step &step) {
    switch (step.action) {
    case Step::Launch:
      return launchCount_ == maxLaunches;
    case Step::FailIf:
      return step.answer == Step::noAnswer && sizes_[step.value] != 0;
    case Step::Show:
      return watcher_.shown != nullptr;
    default:
      return step.action == Step::Wait || step.answer != Step::noAnswer;
    }
  }

  /// These return the next step.
  int64_t steer(int64_t position, int64_t value) {
    const Step &step = steps_[position];
    if (step.action == Step::SetSize)
      sizes_.set(step.target, value);
    return step.action == Step::JumpIf && value != 0 ? step.target : position + 1;
  }

  int64_t resume(int64_t position) {
    const Step &step = steps_[position];
    if (step.action == Step::Show)
      watcher_.shown(watcher_.user, position, staging_.mapped + step.shown.stagingOffset,
                     sizes_.slots());
    if (step.answer == Step::noAnswer)
      return step.action == Step::Launch ? position : position + 1;
    int64_t value = answerOf(step);
    answerOf(step) = 0;
    return steer(position, value);
  }

  void launch(int64_t position) {
    const Step &step = steps_[position];
    VkCommandBuffer commands = commands_.present();
    Arguments arguments{arena_.address, loaded_->constants.address, staging_.address};
    uint32_t *word = arguments.words;
    for (FormulaId formula : image()[step.words])
      *word++ = static_cast<uint32_t>(sizes_[formula]);
    int64_t groups = sizes_[step.groups];
    int64_t most = device_->survey.properties.limits.maxComputeWorkGroupCount[0];
    api().vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                            loaded_->pipelines[step.shader]);
    // Even a launch with no points keeps its barrier, which later ones count on.
    if (step.needsBarrier || watcher_.timed)
      commands_.barrier(shaderStage, shaderStage);
    for (; groups > 0 && arguments.round < sizes_[step.rounds]; ++arguments.round) {
      if (arguments.round > 0)
        commands_.barrier(shaderStage, shaderStage);
      for (int64_t first = 0; first < groups; first += most) {
        arguments.firstGroup = first;
        api().vkCmdPushConstants(commands, device_->pipelineLayout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                 sizeof(arguments), &arguments);
        api().vkCmdDispatch(commands, groups - first < most ? groups - first : most, 1, 1);
      }
    }
    launched_[launchCount_++] = position;
    if (watcher_.timed)
      stampTime();
    if (watcher_.launched)
      watcher_.launched(watcher_.user, position, sizes_.slots());
  }

  bool passesChecks(int64_t stop, Failure &failure) const {
    auto fail = [&](int64_t position) {
      failure.step = position;
      return failure.set(QcBadInput, "%s", image()[steps_[position].failure].first);
    };
    for (int64_t position = 0; position < steps_.count; ++position)
      if (const Step &step = steps_[position];
          step.action == Step::FailIf && step.answer != Step::noAnswer && answerOf(step) != 0)
        return fail(position);
    return stop == steps_.count || steps_[stop].action != Step::FailIf || fail(stop);
  }

  bool openTimestamps(Failure &failure) {
    if (device_->survey.timestampBits == 0)
      return failure.set(QcDeviceFailure, "the Vulkan device '%s' cannot time its work",
                         device_->survey.traits.name);
    VkQueryPoolCreateInfo info{VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, nullptr, 0,
                               VK_QUERY_TYPE_TIMESTAMP, maxLaunches + 1};
    return timestamps_ ||
           api().succeeded(api().vkCreateQueryPool(device_->handle, &info, nullptr, &timestamps_),
                           "making timestamps", failure);
  }

  void stampTime() const {
    api().vkCmdWriteTimestamp(commands_.present(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                              timestamps_, launchCount_);
  }

  bool reportTimes(Failure &failure) {
    VkResult result = api().vkGetQueryPoolResults(
        device_->handle, timestamps_, 0, launchCount_ + 1, sizeof(ticks_), ticks_, sizeof(uint64_t),
        VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
    if (!api().succeeded(result, "reading timestamps", failure))
      return false;
    uint64_t validBits = UINT64_MAX >> (64 - device_->survey.timestampBits);
    double tick = device_->survey.properties.limits.timestampPeriod * 1e-9;
    for (int i = 0; i < launchCount_; ++i)
      watcher_.timed(watcher_.user, launched_[i], ((ticks_[i + 1] - ticks_[i]) & validBits) * tick);
    return true;
  }

  const LoadedPlan *loaded_;
  Device *device_;
  Items<Step> steps_;
  Sizes sizes_;
  Memory arena_;
  Memory staging_;
  Commands commands_;
  Recording recordings_[Commands::count];
  int64_t uses_;
  Watcher watcher_;
  VkQueryPool timestamps_;
  int launchCount_;
  int64_t launched_[maxLaunches];
  uint64_t ticks_[maxLaunches + 1];
};

Session *openSession(const LoadedPlan &plan, Failure &failure) {
  auto *session = isUsable(failure) ? allocate<Session>(1, failure) : nullptr;
  if (!session || session->open(plan, failure))
    return session;
  closeSession(session);
  return nullptr;
}

void closeSession(Session *session) {
  if (session && !isForked())
    session->close();
  free(session);
}

bool run(Session &session, int64_t *sizes, const void *const *inputs, void *const *outputs,
         const Watcher &watcher, Failure &failure) {
  runtime::StandardFloats floats;
  return isUsable(failure) && session.run(sizes, inputs, outputs, watcher, failure);
}

} // namespace qc::vulkan
