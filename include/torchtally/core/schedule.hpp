#pragma once

#include <cstdint>
#include <optional>

#include "torchtally/core/arguments.hpp"

namespace torchtally {

/// A learning rate schedule for your own loop: a warm-up, then a constant rate or a decay.
/// The factors are those of Hugging Face's schedules of the same names.
class Schedule {
 public:
  /// A decay needs `total_steps`, the optimizer updates of the whole run. Throws an InputError if they are missing, or
  /// if `warmup_steps` is negative.
  Schedule(SchedulerType type, std::int64_t warmup_steps, std::optional<std::int64_t> total_steps = std::nullopt);

  /// The schedule that the arguments describe, with their warmup_ratio and lr_scheduler_kwargs. `total_steps` is their
  /// max_steps unless it is given. `peak_rate` is the optimizer's learning rate. A decay to a min_lr needs it, and so
  /// does `polynomial`. Throws an InputError for an impossible argument, or if something that is needed is missing.
  explicit Schedule(TrainingArguments args, std::optional<std::int64_t> total_steps = std::nullopt,
                    std::optional<double> peak_rate = std::nullopt);

  /// The factor on the learning rate, from 0 to 1, for the step that follows `steps_done` earlier steps.
  [[nodiscard]] double factor(std::int64_t steps_done) const;

  /// False if the factor is 1 at every step.
  [[nodiscard]] bool changes_the_rate() const;

 private:
  enum class Shape : std::uint8_t { linear, cosine, root };

  [[nodiscard]] double rise(double position) const;
  [[nodiscard]] double fall(double done, double length) const;

  SchedulerType type_;
  double warmup_ = 0;
  double decay_begin_ = 0;
  double decay_end_ = 0;
  double floor_ = 0;
  double cycles_ = 0;
  double power_ = 1;
  double timescale_ = 1;
  std::optional<double> first_factor_;
  Shape rise_ = Shape::linear;
  Shape fall_ = Shape::cosine;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/schedule.ipp"
#endif
