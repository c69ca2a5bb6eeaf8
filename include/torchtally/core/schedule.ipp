#pragma once

#include <cmath>
#include <numbers>

#include "torchtally/core/schedule.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"

namespace torchtally {

TORCHTALLY_INLINE Schedule::Schedule(SchedulerType type, std::int64_t warmup_steps,
                                     std::optional<std::int64_t> total_steps)
    : type_(type), warmup_(static_cast<double>(warmup_steps)), total_(static_cast<double>(total_steps.value_or(0))) {
  if (warmup_steps < 0) detail::fail("Schedule", "warmup_steps must be at least 0, got {}", warmup_steps);
  if (type != SchedulerType::constant && !total_steps) {
    detail::fail("Schedule",
                 "lr_scheduler_type {} needs the number of steps, and the length of the data is unknown; set "
                 "max_steps or steps_per_epoch",
                 to_string(type));
  }
}

TORCHTALLY_INLINE double Schedule::factor(std::int64_t steps_done) const {
  const auto position = static_cast<double>(steps_done);
  if (position < warmup_) return position / warmup_;
  if (type_ == SchedulerType::constant) return 1;
  if (position >= total_) return 0;
  if (type_ == SchedulerType::linear) return (total_ - position) / (total_ - warmup_);
  return (1 + std::cos(std::numbers::pi * (position - warmup_) / (total_ - warmup_))) / 2;
}

TORCHTALLY_INLINE bool Schedule::changes_the_rate() const { return type_ != SchedulerType::constant || warmup_ > 0; }

}  // namespace torchtally
