#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace torchtally {

/// What a run spends time on.
enum class Phase : std::uint8_t {
  data,        ///< Waiting for the next batch.
  step,        ///< Training steps.
  evaluate,    ///< Evaluations.
  checkpoint,  ///< Saving checkpoints.
  callbacks,   ///< The hooks of callbacks.
  other,       ///< Anything else.
};
/// The parts of Phase::step. Time booked to a part counts as step time too.
enum class StepPart : std::uint8_t {
  forward,        ///< The forward pass.
  backward,       ///< The backward pass.
  optimizer,      ///< The update of the weights.
  communication,  ///< Exchanges with the other ranks.
};

/// How logs spell each Phase, in the order of the enum.
inline constexpr std::array<std::string_view, 6> phase_names{"data",       "step",      "evaluate",
                                                             "checkpoint", "callbacks", "other"};
/// How logs spell each StepPart, in the order of the enum.
inline constexpr std::array<std::string_view, 4> step_part_names{"forward", "backward", "optimizer", "communication"};

/// Seconds, by the name of what took them.
using SecondsByName = std::map<std::string, double, std::less<>>;

/// Where the seconds of a run went. Every instant is in exactly one Phase, or in one kind of named work.
struct TimeLedger {
  double data = 0;        ///< The seconds of waiting for data.
  double step = 0;        ///< The seconds of training steps.
  double evaluate = 0;    ///< The seconds of evaluations.
  double checkpoint = 0;  ///< The seconds that training spent on checkpoints.
  double callbacks = 0;   ///< The seconds in hooks.
  double other = 0;       ///< The seconds of anything else.
  SecondsByName named{};  ///< The seconds of named work, which the loop books with `Run::time("name")`.

  /// The seconds of all named work.
  [[nodiscard]] double named_total() const;
  /// Working time: data, steps and named work. Rates such as tokens_per_second are measured over it.
  [[nodiscard]] double working() const { return data + step + named_total(); }
  /// The runtime, which is the sum of all entries.
  [[nodiscard]] double total() const { return working() + evaluate + checkpoint + callbacks + other; }
};

/// One unbroken stretch of time in the ledger.
struct Span {
  std::optional<Phase> phase{};  ///< Absent for named work. The time between steps, and after the last step, is `data`.
  std::string_view name{};  ///< The step part, callback or named work, or else empty. It is valid in on_span() only.
  /// The step, counted from 1. Between steps, data and named work belong to the next step, and all else to the last.
  std::int64_t step = 0;
  double start = 0;    ///< The runtime at which the stretch began, in seconds.
  double seconds = 0;  ///< The length of the stretch.
};

/// Gets every Span of a run. Register it with Context::observe_spans().
class SpanObserver {
 public:
  virtual ~SpanObserver() = default;
  /// Called in order, on the training thread. On an accelerator a span comes late, at the latest with the next record.
  virtual void on_span(const Span& span) noexcept = 0;
};

/// This process's times in seconds. Its first step is set apart, because kernels load and the heap grows in that step.
struct SteadyTimes {
  double first_step = 0;  ///< The first step and its wait for data.
  double step = 0;        ///< Step time since the first step ended, with any named work inside those steps.
  double working = 0;     ///< Working time since the first step ended.
  double wall = 0;        ///< Wall time since the second step began, and 0 before that.
  double first_data = 0;  ///< The part of `first_step` that was the wait for data.
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/ledger.ipp"
#endif
