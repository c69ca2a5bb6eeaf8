#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "torchtally/core/context.hpp"
#include "torchtally/detail/face/services.hpp"
#include "torchtally/detail/profile/labels.hpp"
#include "torchtally/detail/profile/run_pace.hpp"
#include "torchtally/torch/detail/profile/memory_recorder.hpp"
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
  StepSample(Context& ctx, const std::optional<ModelHandle>& module, OperatorKinds& kinds, c10::Device place,
             KernelTimer::Pool& pool)
      : step(ctx.state.global_step + 1),
        model(module ? ModelMap{*module} : ModelMap{}),
        at_start_(Booked::now(ctx)),
        memory_recorder_({.device = place,
                          .model = module,
                          .optimizer = ctx.find<const torch::optim::Optimizer>(),
                          .allocated_bytes = ctx.device.memory().value_or(DeviceMemory{}).allocated}) {
    if (ctx.device.is_accelerator()) timer_.emplace(ctx.device, pool);
    const auto stage = [this, &run = services_of(ctx)] {
      if (another_profiler_is_running()) met_another_profiler = true;
      return stage_of(run.current_span());
    };
    recorder_.emplace(
        kinds, model,
        StepRecorder::Options{
            .device = place, .stage = stage, .timer = timer_ ? &*timer_ : nullptr, .inspector = &memory_recorder_});
  }

  void end_micro_batch(const Context& ctx) {
    if (recorder_) recorder_->end_micro_batch();
    memory_recorder_.end_micro_batch(ctx.state.micro_batch_counts.samples);
  }

  /// Labels the calls. It never touches the device, so it also serves a step that has failed.
  void end_recording() {
    if (!recorder_) return;
    events = recorder_->finish();
    recorder_.reset();
    memory = memory_recorder_.finish();
    label_modules(events, model.tree());
  }

  void end_step(const Context& ctx) {
    end_recording();
    if (!timer_) booked = Booked::now(ctx).since(at_start_).step;
  }

  [[nodiscard]] bool was_captured() const { return timer_ && timer_->has_met_a_capture(); }
  /// Whether complete() would return without waiting for the device.
  [[nodiscard]] bool is_ready() const { return !timer_ || timer_->is_ready(); }

  /// Reads the device's times.
  void complete() {
    if (timer_) timer_->read(events);
    if (!timer_) add_kernels_of_functions(events);
  }

  std::int64_t step;
  ModelMap model;
  StepEvents events;
  /// Absent for a step of too many operators.
  std::optional<MemoryLog> memory;
  /// Absent on an accelerator.
  std::optional<BookedSeconds> booked;
  /// One that was started inside the step, and has slowed it.
  bool met_another_profiler = false;

 private:
  Booked at_start_;
  std::optional<KernelTimer> timer_;
  MemoryRecorder memory_recorder_;
  std::optional<StepRecorder> recorder_;
};

}  // namespace torchtally::detail::profile
