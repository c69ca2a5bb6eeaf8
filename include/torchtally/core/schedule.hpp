#pragma once

#include <cstdint>
#include <optional>

#include "torchtally/core/arguments.hpp"

namespace torchtally {

/// A learning rate schedule for your own loop: a linear warm-up from zero, then a constant rate or a decay to zero.
/// The factors are those of Hugging Face's schedules of the same names.
class Schedule {
 public:
  /// A decay needs `total_steps`, the optimizer updates of the whole run. Throws an InputError if they are missing, or
  /// if `warmup_steps` is negative.
  Schedule(SchedulerType type, std::int64_t warmup_steps, std::optional<std::int64_t> total_steps = std::nullopt);

  /// What to multiply the peak rate by, from 0 to 1, for the update that follows `steps_done` earlier updates.
  [[nodiscard]] double factor(std::int64_t steps_done) const;

  /// False if the factor is 1 at every step.
  [[nodiscard]] bool changes_the_rate() const;

 private:
  SchedulerType type_;
  double warmup_;
  double total_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/schedule.ipp"
#endif
