#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace torchtally {

/// What a run spends time on: waiting for data, steps, evaluation, checkpoints, hooks, or anything else.
enum class Phase : std::uint8_t { data, step, evaluate, checkpoint, callbacks, other };
/// The parts of Phase::step. Time booked to a part counts as step time too.
enum class StepPart : std::uint8_t { forward, backward, optimizer, communication };

/// How logs spell these values, in the order of each enum.
inline constexpr std::array<std::string_view, 6> phase_names{"data",       "step",      "evaluate",
                                                             "checkpoint", "callbacks", "other"};
inline constexpr std::array<std::string_view, 4> step_part_names{"forward", "backward", "optimizer", "communication"};

/// Seconds, by the name of what took them.
using SecondsByName = std::map<std::string, double, std::less<>>;

/// Where the seconds of a run went. Every instant is in exactly one Phase, or in one kind of named work.
struct TimeLedger {
  /// The seconds of each Phase.
  double data = 0;
  double step = 0;
  double evaluate = 0;
  double checkpoint = 0;
  double callbacks = 0;
  double other = 0;
  /// Useful work that the loop booked with Run::time("name").
  SecondsByName named{};

  /// The seconds of all named work.
  [[nodiscard]] double named_total() const;
  /// Working time: data, steps and named work. Rates such as tokens_per_second are measured over it.
  [[nodiscard]] double working() const { return data + step + named_total(); }
  /// The runtime.
  [[nodiscard]] double total() const { return working() + evaluate + checkpoint + callbacks + other; }
};

/// One unbroken stretch of time in the ledger.
struct Span {
  /// Absent for named work. The time between steps is `data`, also after the last step.
  std::optional<Phase> phase{};
  /// The part of the step, the callback or the named work, or else empty. The text is valid during on_span() only.
  std::string_view name{};
  /// Counted from 1. Between steps, data and named work belong to the coming step, and all else to the last step.
  std::int64_t step = 0;
  /// The runtime at which the stretch began, and its length, in seconds.
  double start = 0;
  double seconds = 0;
};

/// Gets every Span of a run. Register it with Context::observe_spans().
class SpanObserver {
 public:
  virtual ~SpanObserver() = default;
  /// Called in order, on the training thread. On an accelerator a span comes late, at the latest with the next record.
  virtual void on_span(const Span& span) noexcept = 0;
};

/// This process's times in seconds, with its first step set apart, because that step pays for warming up.
struct SteadyTimes {
  /// The first step and its wait for data.
  double first_step = 0;
  /// Step time since the first step ended, with any named work inside those steps.
  double step = 0;
  /// Working time since the first step ended.
  double working = 0;
  /// Wall time since the second step began, and 0 before that.
  double wall = 0;
  /// The part of `first_step` that was the wait for data.
  double first_data = 0;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/ledger.ipp"
#endif
