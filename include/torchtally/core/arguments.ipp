#pragma once

#include "torchtally/core/arguments.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/support/scheduler_options.hpp"

// Each message begins with a field's name, by which read_arguments() knows the key to refuse.
namespace torchtally {
namespace detail {

inline void check_intervals(const TrainingArguments& args) {
  const auto check = [](std::string_view name, std::optional<std::int64_t> steps, std::optional<double> ratio) {
    if (steps && *steps < 1) {
      // C++ turns a fraction that is given to an optional count into 0.
      const std::string advice = *steps == 0 ? fmt::format("; a fraction of the run goes in {}_ratio", name) : "";
      fail("TrainingArguments", "{} must be at least 1, got {}{}", name, *steps, advice);
    }
    if (ratio && !(is_above(*ratio, 0) && *ratio <= 1)) {
      fail("TrainingArguments", "{}_ratio must be above 0 and at most 1, got {}", name, *ratio);
    }
  };
  check("logging_steps", args.logging_steps, args.logging_steps_ratio);
  check("eval_steps", args.eval_steps, args.eval_steps_ratio);
  check("save_steps", args.save_steps, args.save_steps_ratio);
  if (args.logging_strategy == IntervalStrategy::best) {
    fail("TrainingArguments", "logging_strategy must be no, steps or epoch, got best");
  }
  if (args.eval_strategy == IntervalStrategy::best) {
    fail("TrainingArguments", "eval_strategy must be no, steps or epoch, got best");
  }
}

}  // namespace detail

TORCHTALLY_INLINE void validate(const TrainingArguments& args) {
  const auto require_at_least = [](std::int64_t least, std::string_view name, std::optional<std::int64_t> value) {
    if (value && *value < least)
      detail::fail("TrainingArguments", "{} must be at least {}, got {}", name, least, *value);
  };
  if (!detail::is_finite(args.num_train_epochs) || args.num_train_epochs <= 0) {
    detail::fail("TrainingArguments", "num_train_epochs must be a finite number above 0, got {}",
                 args.num_train_epochs);
  }
  if (detail::is_nan(args.max_grad_norm) || args.max_grad_norm < 0) {
    detail::fail("TrainingArguments", "max_grad_norm must be above 0, or 0 for no clipping, got {}",
                 args.max_grad_norm);
  }
  if (detail::is_nan(args.tracker_close_timeout) || args.tracker_close_timeout < 0) {
    detail::fail("TrainingArguments", "tracker_close_timeout must be at least 0, got {}", args.tracker_close_timeout);
  }
  if (args.save_seconds && !detail::is_above(*args.save_seconds, 0)) {
    detail::fail("TrainingArguments", "save_seconds must be above 0, got {}", *args.save_seconds);
  }
  if (args.bf16 && args.fp16) detail::fail("TrainingArguments", "bf16 and fp16 are both set; choose one");
  require_at_least(1, "max_steps", args.max_steps);
  require_at_least(1, "steps_per_epoch", args.steps_per_epoch);
  require_at_least(1, "gradient_accumulation_steps", args.gradient_accumulation_steps);
  require_at_least(0, "warmup_steps", args.warmup_steps);
  if (args.warmup_ratio && !(detail::is_at_least(*args.warmup_ratio, 0) && *args.warmup_ratio < 1)) {
    detail::fail("TrainingArguments", "warmup_ratio must be from 0 to below 1, got {}", *args.warmup_ratio);
  }
  detail::check_scheduler_options(args.lr_scheduler_type, args.lr_scheduler_kwargs);
  detail::check_intervals(args);
  require_at_least(0, "save_total_limit", args.save_total_limit);
  require_at_least(1, "max_gathered_bytes", args.max_gathered_bytes);
}

}  // namespace torchtally
