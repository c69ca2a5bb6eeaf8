#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>

#include "torchtally/core/schedule.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/support/arguments.hpp"
#include "torchtally/detail/support/scheduler_options.hpp"

namespace torchtally {
namespace detail {

/// The fraction of the peak rate at which a decay ends.
inline double final_factor(const TrainingArguments& args, std::optional<double> peak_rate) {
  const std::optional<double> rate = final_rate(args);
  if (!rate || *rate == 0) return args.lr_scheduler_kwargs.min_lr_rate.value_or(0);
  if (!peak_rate) fail("Schedule", "a decay to the rate {} needs the peak rate; give that, or min_lr_rate", *rate);
  if (!is_at_least(*peak_rate, *rate)) {
    fail("Schedule", "min_lr must be at most the optimizer's learning rate of {}, got {}", *peak_rate, *rate);
  }
  return *rate / *peak_rate;
}

inline void check_the_total_is_not_needed(const TrainingArguments& args) {
  if (!decays_to_the_end(args) && !warms_up_by_ratio(args)) return;
  fail("Schedule",
       "{} needs the number of steps, and the length of the data is unknown; set max_steps or steps_per_epoch",
       decays_to_the_end(args) ? fmt::format("lr_scheduler_type {}", to_string(args.lr_scheduler_type))
                               : "warmup_ratio");
}

}  // namespace detail

TORCHTALLY_INLINE Schedule::Schedule(SchedulerType type, std::int64_t warmup_steps,
                                     std::optional<std::int64_t> total_steps)
    : Schedule(TrainingArguments{.lr_scheduler_type = type, .warmup_steps = warmup_steps}, total_steps) {}

TORCHTALLY_INLINE Schedule::Schedule(TrainingArguments args, std::optional<std::int64_t> total_steps,
                                     std::optional<double> peak_rate)
    : type_(args.lr_scheduler_type) {
  validate(args);
  if (!total_steps) total_steps = args.max_steps;
  if (total_steps) {
    detail::apply_ratios(args, *total_steps);
  } else {
    detail::check_the_total_is_not_needed(args);
  }
  const SchedulerOptions& options = args.lr_scheduler_kwargs;
  warmup_ = static_cast<double>(args.warmup_steps);
  decay_begin_ = warmup_;
  decay_end_ = static_cast<double>(total_steps.value_or(0));
  if (options.num_decay_steps) {
    const auto length = static_cast<double>(*options.num_decay_steps);
    if (options.num_stable_steps) decay_end_ = warmup_ + static_cast<double>(*options.num_stable_steps) + length;
    decay_begin_ = decay_end_ - length;
  }
  floor_ = detail::final_factor(args, peak_rate);
  cycles_ = options.num_cycles.value_or(type_ == SchedulerType::cosine_with_restarts ? 1 : 0.5);
  power_ = options.power.value_or(1);
  timescale_ = options.timescale.value_or(warmup_ > 0 ? warmup_ : 10'000);
  first_factor_ = options.warmup_lr_rate;
  const auto shape = [](const std::string& name) {
    return name == "linear" ? Shape::linear : name == "cosine" ? Shape::cosine : Shape::root;
  };
  rise_ = shape(options.warmup_type.value_or("linear"));
  fall_ = shape(options.decay_type.value_or(type_ == SchedulerType::linear ? "linear" : "cosine"));
}

TORCHTALLY_INLINE double Schedule::factor(std::int64_t steps_done) const {
  auto position = static_cast<double>(steps_done);
  const auto above_the_floor = [this](double height) { return height * (1 - floor_) + floor_; };
  if (position < warmup_) {
    return type_ == SchedulerType::warmup_stable_decay ? above_the_floor(rise(position)) : rise(position);
  }
  if (type_ == SchedulerType::constant || position < decay_begin_) return 1;
  if (type_ == SchedulerType::inverse_sqrt) return 1 / std::sqrt((position + timescale_ - warmup_) / timescale_);
  if (position >= decay_end_) return floor_;
  if (type_ == SchedulerType::cosine_warmup_with_min_lr) ++position;  // Its last update is at the floor.
  return above_the_floor(fall(position - decay_begin_, decay_end_ - decay_begin_));
}

TORCHTALLY_INLINE double Schedule::rise(double position) const {
  if (first_factor_) return *first_factor_ + (1 - *first_factor_) * position / std::max(1.0, warmup_ - 1);
  if (type_ == SchedulerType::cosine_warmup_with_min_lr) return (position + 1) / warmup_;
  const double progress = position / warmup_;
  if (rise_ == Shape::cosine) return (1 - std::cos(std::numbers::pi * progress)) / 2;
  return rise_ == Shape::root ? 1 - std::sqrt(1 - progress) : progress;
}

TORCHTALLY_INLINE double Schedule::fall(double done, double length) const {
  constexpr double pi = std::numbers::pi;
  const double progress = done / length;
  if (type_ == SchedulerType::polynomial) return std::pow(1 - progress, power_);
  if (type_ == SchedulerType::cosine_with_restarts) return (1 + std::cos(pi * std::fmod(cycles_ * progress, 1))) / 2;
  if (fall_ == Shape::cosine) return (1 + std::cos(pi * 2 * cycles_ * done / length)) / 2;
  return fall_ == Shape::root ? 1 - std::sqrt(progress) : (length - done) / length;
}

TORCHTALLY_INLINE bool Schedule::changes_the_rate() const { return type_ != SchedulerType::constant || warmup_ > 0; }

}  // namespace torchtally
