#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "torchtally/core/context.hpp"
#include "torchtally/detail/face/services.hpp"
#include "torchtally/detail/profile/labels.hpp"
#include "torchtally/detail/profile/run_pace.hpp"
#include "torchtally/torch/detail/profile/step_recorder.hpp"

namespace torchtally::detail::profile {

/// Nothing for time that is not the step's own.
inline std::optional<Stage> stage_of(const Span& span) {
  if (span.phase && span.phase != Phase::step) return std::nullopt;
  if (span.phase && span.name == "optimizer") return Stage::optimizer;
  return span.phase && span.name == "communication" ? Stage::communication : Stage::forward;
}

/// One step of a run, from the start of its recording until its times have been read.
struct StepSample {
  StepSample(Context& ctx, ModelMap map, OperatorKinds& kinds, c10::Device place, KernelTimer::Pool& pool)
      : step(ctx.state.global_step + 1), model(std::move(map)), at_start_(Booked::now(ctx)) {
    if (ctx.device.is_accelerator()) timer_.emplace(ctx.device, pool);
    const auto stage = [this, &run = services_of(ctx)] {
      if (another_profiler_is_running()) met_another_profiler = true;
      return stage_of(run.current_span());
    };
    recorder_.emplace(kinds, model,
                      StepRecorder::Options{.device = place, .stage = stage, .timer = timer_ ? &*timer_ : nullptr});
  }

  void end_micro_batch(const Context& /*ctx*/) {
    if (recorder_) recorder_->end_micro_batch();
  }

  void end_step(const Context& ctx) {
    if (!recorder_) return;
    events = recorder_->finish();
    recorder_.reset();
    if (!timer_) booked = Booked::now(ctx).since(at_start_).step;
  }

  /// Whether complete() would return without waiting for the device.
  [[nodiscard]] bool is_ready() const { return !timer_ || timer_->is_ready(); }

  /// Reads the device's times, and labels the calls.
  void complete() {
    if (timer_) timer_->read(events);
    label_modules(events, model.tree());
    if (!timer_) add_kernels_of_functions(events);
  }

  std::int64_t step;
  ModelMap model;
  StepEvents events;
  /// Absent on an accelerator.
  std::optional<BookedSeconds> booked;
  /// One that was started inside the step, and has slowed it.
  bool met_another_profiler = false;

 private:
  Booked at_start_;
  std::optional<KernelTimer> timer_;
  std::optional<StepRecorder> recorder_;
};

}  // namespace torchtally::detail::profile
