#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/core/logs.hpp"
#include "torchtally/core/step_profile.hpp"

namespace torchtally {
class Context;
}  // namespace torchtally

namespace torchtally::detail {

namespace layers {
class LayerWatch;
}  // namespace layers

namespace nan_trace {
class Inquiry;
}  // namespace nan_trace

namespace profile {
class Profiler;
}  // namespace profile

/// Looks inside some steps. Unlike a callback's hooks, it costs the other steps nothing. It is called on the training
/// thread, inside the hooks of a step: after on_step_begin, and before on_substep_end and on_step_end.
class StepWatcher {
 public:
  virtual ~StepWatcher() = default;

  virtual void begin_step(Context& ctx) noexcept = 0;
  /// ctx.state.micro_batch_counts are those of the micro-batch.
  virtual void end_micro_batch(Context& ctx) noexcept = 0;
  /// After the last end_micro_batch(). It is not called for a step that fails or is left unfinished.
  virtual void end_step(Context& ctx) noexcept = 0;

  /// Before the hooks of a train record or the summary, when the device has done all its work. Any step may have
  /// passed.
  virtual void catch_up(Context& /*ctx*/) noexcept {}

  /// Steps before this one are not watched. The first step is 1.
  std::int64_t next_step = 0;
  /// The callback that its time is booked to.
  std::string account;
  /// While this is set, only end_step() is called.
  bool wants_only_the_end = false;
};

/// One call of an operator.
struct OperatorSpan {
  std::string_view name;
  std::string_view module;
  std::string shapes;
  /// 0 is the training thread. The spans of one thread do not overlap.
  int thread = 0;
  /// Seconds since the end of the step's first Span that is booked to the callback `profile_account`.
  double start = 0;
  double seconds = 0;
  std::string_view line{};
};

inline constexpr std::string_view profile_account = "Profile";

/// Wants the operators of some steps.
class OperatorObserver {
 public:
  virtual ~OperatorObserver() = default;

  /// The first step from `step` on that it wants, if any.
  [[nodiscard]] virtual std::optional<std::int64_t> first_wanted(std::int64_t step) const = 0;
  /// Called before the on_log of the next record at the latest, and before or after the step's own Spans.
  virtual void on_operators(std::int64_t step, std::span<const OperatorSpan> operators) noexcept = 0;
};

/// Where the parts of a run that see inside its steps meet.
struct StepInsight {
  /// Add to them in on_train_begin. Each may be given steps that only another wants.
  std::vector<std::shared_ptr<OperatorObserver>> observers{};
  /// The run holds it as a StepWatcher. It is kept here, as one Profile may serve several runs at once.
  std::weak_ptr<detail::profile::Profiler> profiler{};
  /// Says what held the memory, and which batch should fit; or gives nothing. It takes the allocator's error, and the
  /// samples of the micro-batch that failed. Call it before the run is failed. Null without a Profile.
  std::function<std::string(const Context&, std::string_view, std::optional<std::int64_t>)> explain_memory{};
  /// Goes into the TrainOutput.
  std::optional<StepProfile> profile{};

  /// The Trainer sets this before the run begins, and then serves the `inquiry` that NanTrace leaves here.
  bool is_the_trainers = false;
  std::shared_ptr<nan_trace::Inquiry> inquiry{};
  /// Goes into the summary, however the run ends.
  Logs nonfinite_origin{};

  /// The run holds it as a StepWatcher. The Trainer shows it the gradients before they are clipped.
  std::weak_ptr<layers::LayerWatch> layer_watch{};
};

}  // namespace torchtally::detail
