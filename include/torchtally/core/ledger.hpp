#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace torchtally {

enum class Phase : std::uint8_t { data, step, evaluate, checkpoint, callbacks, other };
inline constexpr std::array<std::string_view, 6> phase_names{"data",       "step",      "evaluate",
                                                             "checkpoint", "callbacks", "other"};

/// The parts of Phase::step. Time booked to one of them counts as step time too.
enum class StepPart : std::uint8_t { forward, backward, optimizer, communication };
inline constexpr std::array<std::string_view, 4> step_part_names{"forward", "backward", "optimizer", "communication"};

using SecondsByName = std::map<std::string, double, std::less<>>;

/// Where the seconds of a run went. Every instant is in exactly one phase or one kind of named work.
struct TimeLedger {
  double data = 0;
  double step = 0;
  double evaluate = 0;
  double checkpoint = 0;
  double callbacks = 0;
  double other = 0;
  /// Useful work booked with Run::time("name").
  SecondsByName named{};

  [[nodiscard]] double named_total() const {
    double sum = 0;
    for (const auto& [name, seconds] : named) sum += seconds;
    return sum;
  }
  /// The time that rates are measured over.
  [[nodiscard]] double working() const { return data + step + named_total(); }
  [[nodiscard]] double total() const { return working() + evaluate + checkpoint + callbacks + other; }
};

/// One unbroken stretch of the ledger.
struct Span {
  /// Absent for named work. The time between steps is `data`, also after the last.
  std::optional<Phase> phase{};
  /// The part of the step, the callback or the named work; else empty. It lasts for the call only.
  std::string_view name{};
  /// From 1. A wait for data and named work belong to the coming step; all else between steps, to the last.
  std::int64_t step = 0;
  /// The runtime at which it began.
  double start = 0;
  double seconds = 0;
};

/// Gets every Span in order, on the training thread. On an accelerator they come late, at the latest with the next
/// record.
class SpanObserver {
 public:
  virtual ~SpanObserver() = default;
  virtual void on_span(const Span& span) noexcept = 0;
};

/// This process's times with its first step set apart, as that step pays for warm-up.
struct SteadyTimes {
  /// The first step and its wait for data.
  double first_step = 0;
  /// Step time since the first step ended, with any named work inside those steps.
  double step = 0;
  /// Working time since the first step ended.
  double working = 0;
  /// Wall time since the second step began; 0 before that.
  double wall = 0;
  /// The share of `first_step` that was the wait for data.
  double first_data = 0;
};

}  // namespace torchtally
