#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <exception>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/core/context.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/step_watch.hpp"
#include "torchtally/detail/profile/operator_spans.hpp"
#include "torchtally/detail/profile/run_memory.hpp"
#include "torchtally/detail/profile/sample_budget.hpp"
#include "torchtally/torch/detail/profile/profile_summary.hpp"
#include "torchtally/torch/detail/profile/shortage.hpp"
#include "torchtally/torch/detail/profile/step_sample.hpp"

namespace torchtally::detail::profile {

/// The work of Profile in one run. It records some steps, counts the page faults of the step before each, and leaves
/// all others alone.
class Profiler final : public StepWatcher {
 public:
  /// Recording gets a third of the budget. The rest is for measuring the device, and for what cannot be timed from
  /// here: cold caches, and a less tidy heap. Every rank waits for the one that records.
  Profiler(const Context& ctx, std::optional<ModelHandle> model, c10::Device place, double budget)
      : model_(model),
        place_(place),
        kinds_(place),
        budget_(budget / 3 / ctx.group.size(), ctx.device.is_accelerator()),
        earlier_steps_(ctx.state.global_step),
        at_first_step_(Booked::now(ctx)) {
    account = profile_account;
  }

  void begin_step(Context& ctx) noexcept override {
    guarded(ctx, [&] {
      const std::int64_t step = own_steps(ctx) + 1;
      if (step == 2) at_second_step_ = Booked::now(ctx);
      take_in_samples(ctx, /*may_wait=*/waiting_.size() >= most_waiting);
      const bool is_due = step - idle_steps_ >= next_sample_ && budget_.allows(step - idle_steps_, elapsed());
      if (is_due || is_traced(ctx)) begin_sample(ctx);
      faults_before_ = platform::page_faults();
    });
  }

  void end_micro_batch(Context& ctx) noexcept override {
    if (sample_) guarded(ctx, [&] { sample_->end_micro_batch(ctx); });
  }

  void end_step(Context& ctx) noexcept override {
    const bool was_recorded = sample_ != nullptr;
    const bool is_idle = idle_steps_ == own_steps(ctx) && ctx.state.counts.samples == 0;
    if (is_idle) ++idle_steps_;
    guarded(ctx, [&] {
      if (was_recorded) {
        end_sample(ctx);
      } else if (!is_idle) {
        typical_.add_unrecorded_step(static_cast<double>(platform::page_faults() - faults_before_));
      }
    });
    if (was_recorded) budget_.spend(std::exchange(cost_, 0));
    guarded(ctx, [&] { plan(ctx); });
  }

  void catch_up(Context& ctx) noexcept override {
    if (!waiting_.empty()) guarded(ctx, [&] { take_in_samples(ctx, /*may_wait=*/true); });
  }

  /// See StepInsight::explain_memory. It ends the recording of the step.
  std::string explain_memory(const Context& ctx, std::string_view cause, std::optional<std::int64_t> samples) noexcept {
    std::string text;
    guarded(ctx, [&] {
      const std::unique_ptr<StepSample> failed = std::move(sample_);
      if (!is_about_the_models_device(ctx, cause)) return;
      if (failed) failed->end_recording();
      for (const auto& sample : waiting_) take_in_memory(*sample);
      const Shortage shortage = shortage_of(ctx, cause, samples);
      text = failed && failed->memory
                 ? memory_.explain(shortage, std::move(*failed->memory), failed->events, failed->model.tree())
                 : memory_.explain(shortage);
    });
    return text;
  }

  /// Leaves the profile with the run. After a failure an accelerator is not touched again.
  void finish(Context& ctx, bool run_has_failed) noexcept {
    sample_.reset();
    guarded(ctx, [&] {
      const bool may_use_the_device = !run_has_failed || !ctx.device.is_accelerator();
      if (may_use_the_device) take_in_samples(ctx, /*may_wait=*/true);
      if (idle_steps_ > 0)
        typical_.set_share_of_steps(1 - (static_cast<double>(idle_steps_) / static_cast<double>(own_steps(ctx))));
      const TypicalStep& typical = typical_.steps() > 0 ? typical_ : first_;
      const Pace pace = pace_of(ctx);
      if (typical.steps() == 0 || pace.working() <= 0) return;
      ProfileSummary summary{ctx, typical, pace};
      if (may_use_the_device) summary.measure(place_);
      memory_.write(services_of(ctx).insight().profile.emplace(summary.profile(own_steps(ctx), recorded_)));
      if (const std::optional<double> gib = memory_.peak_gib()) ctx.logs["tensor_peak_gib"] = *gib;
      ctx.logs["profiled_steps"] = first_.steps() + typical_.steps();
    });
  }

 private:
  static constexpr std::int64_t never = std::numeric_limits<std::int64_t>::max();
  /// Recorded steps that an accelerator has not got to the end of.
  static constexpr std::size_t most_waiting = 16;
  /// What LibTorch takes to tell of one operator.
  static constexpr double seconds_to_tell = 1e-6;

  /// Counts the time of `work` as a cost. A failure ends the profile, and not the run.
  template <class Work>
  void guarded(const Context& ctx, const Work& work) noexcept {
    if (has_failed_) return;
    try {
      cost_ += seconds_of(work);
    } catch (...) {
      has_failed_ = true;
      next_step = never;
      sample_.reset();
      waiting_.clear();
      warn_of_failure(ctx);
    }
  }

  static void warn_of_failure(const Context& ctx) noexcept {
    try {
      ctx.warn("[Profile] there is no profile: " + message_of(std::current_exception()));
    } catch (...) {  // NOLINT(bugprone-empty-catch): there is no memory for the warning.
    }
  }

  /// Those that this process has finished.
  [[nodiscard]] std::int64_t own_steps(const Context& ctx) const { return ctx.state.global_step - earlier_steps_; }
  [[nodiscard]] double elapsed() const { return steady_seconds() - began_; }

  static std::int64_t first_traced(const Context& ctx, std::int64_t from) {
    std::int64_t first = never;
    for (const auto& observer : services_of(ctx).insight().observers) {
      first = std::min(first, observer->first_wanted(from).value_or(never));
    }
    return first;
  }
  static bool is_traced(const Context& ctx) {
    return first_traced(ctx, ctx.state.global_step + 1) == ctx.state.global_step + 1;
  }

  static void stand_back(const Context& ctx) {
    ctx.warn("[Profile] another profiler is running, so no step is recorded while it does");
  }

  void begin_sample(Context& ctx) {
    if (another_profiler_is_running()) {
      stand_back(ctx);
    } else {
      sample_ = std::make_unique<StepSample>(ctx, model_of(model_, ctx), kinds_, place_, events_);
    }
  }

  void end_sample(const Context& ctx) {
    std::unique_ptr<StepSample> sample = std::move(sample_);
    sample->end_step(ctx);
    cost_ += sample->events.recorder_seconds + (static_cast<double>(sample->events.observed) * seconds_to_tell);
    if (sample->met_another_profiler) {
      stand_back(ctx);
    } else if (!sample->was_captured()) {
      waiting_.push_back(std::move(sample));
      take_in_samples(ctx, /*may_wait=*/false);
    }
  }

  /// At the end of a step, which ctx.state does not count yet.
  void plan(const Context& ctx) {
    const std::int64_t step = std::max<std::int64_t>(own_steps(ctx) + 1 - idle_steps_, 1);
    if (step >= next_sample_) next_sample_ = budget_.next_after(step, elapsed());
    next_step = std::min(earlier_steps_ + idle_steps_ + next_sample_ - 1, first_traced(ctx, ctx.state.global_step + 2));
  }

  void take_in_samples(const Context& ctx, bool may_wait) {
    if (ctx.device.is_capturing()) return;
    for (; !waiting_.empty() && (may_wait || waiting_.front()->is_ready()); waiting_.pop_front()) {
      StepSample& sample = *waiting_.front();
      sample.complete();
      take_in_memory(sample);
      const bool is_the_first = sample.step <= earlier_steps_ + idle_steps_ + 1;
      (is_the_first ? first_ : typical_).add(sample.events, sample.model.tree(), sample.booked);
      if (!is_the_first && sample.booked) recorded_.add(*sample.booked);
      for (const auto& observer : services_of(ctx).insight().observers) {
        if (observer->first_wanted(sample.step) != sample.step) continue;
        tell_of_operators(*observer, sample.step, sample.events, sample.model.tree());
      }
    }
  }

  void take_in_memory(StepSample& sample) {
    if (!sample.memory) return;
    memory_.add(sample.step, std::move(*sample.memory), sample.events, sample.model.tree());
    sample.memory.reset();
  }

  [[nodiscard]] Pace pace_of(const Context& ctx) const {
    const Booked now = Booked::now(ctx);
    const std::optional<SteadyTimes> times = ctx.steady_times();
    if (!times || !at_second_step_) return now.since(at_first_step_);
    if (own_steps(ctx) < 2) return at_second_step_->since(at_first_step_);
    return steady_pace(*times, now.since(*at_second_step_), now.named, own_steps(ctx) - 1);
  }

  std::optional<ModelHandle> model_;
  c10::Device place_;
  OperatorKinds kinds_;
  KernelTimer::Pool events_;
  SampleBudget budget_;
  std::int64_t earlier_steps_;  // Of a resumed run.
  /// The first steps that had 0 samples, as while a replay buffer fills. The budget counts its steps from there.
  std::int64_t idle_steps_ = 0;
  std::int64_t next_sample_ = 1;
  double began_ = steady_seconds();
  double cost_ = 0;  // Since the last recorded step.
  std::int64_t faults_before_ = 0;
  bool has_failed_ = false;
  Booked at_first_step_;
  std::optional<Booked> at_second_step_;
  std::unique_ptr<StepSample> sample_;
  std::deque<std::unique_ptr<StepSample>> waiting_;
  TypicalStep first_;  // It warms up, so its times count only if there is no other.
  TypicalStep typical_;
  RecordedTime recorded_;
  RunMemory memory_;
};

}  // namespace torchtally::detail::profile
