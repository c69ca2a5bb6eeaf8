#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "torchtally/core/logs.hpp"
#include "torchtally/detail/figures/duration_histogram.hpp"
#include "torchtally/detail/figures/settling.hpp"
#include "torchtally/detail/figures/statistics.hpp"
#include "torchtally/detail/figures/stretch.hpp"

namespace torchtally::detail {

/// From the finest to the coarsest.
inline constexpr std::array steady_rate_keys{"steady_tokens_per_second", "steady_samples_per_second",
                                             "steady_steps_per_second"};
inline constexpr int fewest_steady_steps = 5;
/// Neighbouring steps are alike, so noise is judged between so many long parts of a run.
inline constexpr std::size_t parts_for_noise = 10;

/// Half of the 90% interval of the finest rate, as a share of that rate. Absent for a single stretch.
inline std::optional<double> margin_of_rate(std::span<const Stretch> steady) {
  const std::size_t parts = std::min(steady.size(), parts_for_noise);
  if (parts < 2) return std::nullopt;
  const Stretch total = sum_of(steady);
  const WorkUnit unit = finest_unit_of(total);
  double squares = 0;
  for (std::size_t part = 0; part < parts; ++part) {
    const std::size_t first = part * steady.size() / parts;
    const std::size_t end = (part + 1) * steady.size() / parts;
    const Stretch sum = sum_of(steady.subspan(first, end - first));
    const double excess = (sum.seconds / total.seconds) - (sum.*unit / total.*unit);
    squares += excess * excess;
  }
  const auto count = static_cast<double>(parts);
  return errors_in_an_interval(parts - 1) * std::sqrt(squares * count / (count - 1));
}

/// Turns a run's stretches, however many, into its steady figures, in bounded memory.
class SteadyFigures {
 public:
  /// Settling is looked for among the first so many. After that, neighbours are merged to make room.
  static constexpr std::size_t most_stretches = 4096;

  SteadyFigures() { stretches_.reserve(most_stretches); }

  void add(const Stretch& stretch) {
    if (stretches_.size() == most_stretches) make_room();
    if (settling_steps_) step_times_.add(stretch.seconds);
    if (settling_steps_ && stretches_.back().steps < steps_in_a_stretch_) {
      stretches_.back().add(stretch);
    } else {
      stretches_.push_back(stretch);
    }
  }

  /// Writes nothing if too few steps are steady. `seconds_since` is time of the last stretch that was booked late.
  /// Tells whether it wrote.
  bool write_rates(Logs& logs, double seconds_since = 0) const {
    const std::span<const Stretch> steady = steady_stretches();
    const Stretch total = sum_of(steady);
    if (total.steps < fewest_steady_steps || !(total.seconds > 0)) return false;
    const double seconds = total.seconds + seconds_since;
    logs["settling_steps"] = std::llround(settling_steps_.value_or(sum_of(stretches_).steps - total.steps));
    logs["steady_steps"] = std::llround(total.steps);
    logs["steady_runtime"] = total.wall + seconds_since;
    if (total.tokens > 0) logs["steady_tokens_per_second"] = total.tokens / seconds;
    if (total.samples > 0) logs["steady_samples_per_second"] = total.samples / seconds;
    logs["steady_steps_per_second"] = total.steps / seconds;
    logs["steady_rate_margin"] = margin_of_rate(steady);
    return true;
  }

  /// For stretches that are single steps, once write_rates() has written.
  void write_step_times(Logs& logs) const {
    if (settling_steps_) {
      logs["step_time_p50"] = step_times_.quantile(0.5);
      logs["step_time_p95"] = step_times_.quantile(0.95);
      logs["step_time_max"] = step_times_.longest();
      return;
    }
    std::vector<double> seconds;
    for (const Stretch& step : steady_stretches()) seconds.push_back(step.seconds);
    logs["step_time_p50"] = quantile_of(seconds, 0.5);
    logs["step_time_p95"] = quantile_of(seconds, 0.95);
    logs["step_time_max"] = quantile_of(seconds, 1);
  }

 private:
  [[nodiscard]] std::span<const Stretch> steady_stretches() const {
    if (stretches_.size() < 2) return {};
    return std::span{stretches_}.subspan(settling_steps_ ? 0 : settling_stretches(stretches_));
  }

  void make_room() {
    if (!settling_steps_) end_settling();
    const std::size_t count = stretches_.size();
    for (std::size_t i = 0; i < count; i += 2) {
      stretches_[i / 2] = stretches_[i];
      if (i + 1 < count) stretches_[i / 2].add(stretches_[i + 1]);
    }
    stretches_.resize((count + 1) / 2);
    steps_in_a_stretch_ = stretches_.front().steps;
  }

  void end_settling() {
    const std::size_t settling = settling_stretches(stretches_);
    settling_steps_ = sum_of(std::span{stretches_}.first(settling)).steps;
    stretches_.erase(stretches_.begin(), stretches_.begin() + static_cast<std::ptrdiff_t>(settling));
    for (const Stretch& step : stretches_) step_times_.add(step.seconds);
  }

  std::vector<Stretch> stretches_;
  /// Set once there were too many stretches to keep apart. From then on all of `stretches_` are steady.
  std::optional<double> settling_steps_;
  double steps_in_a_stretch_ = 1;
  DurationHistogram step_times_;
};

}  // namespace torchtally::detail
