#pragma once

#include "torchtally/core/arguments.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/non_finite.hpp"

namespace torchtally {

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
  require_at_least(1, "logging_steps", args.logging_steps);
  require_at_least(1, "eval_steps", args.eval_steps);
  require_at_least(1, "save_steps", args.save_steps);
  require_at_least(1, "save_total_limit", args.save_total_limit);
  require_at_least(1, "max_gathered_bytes", args.max_gathered_bytes);
}

}  // namespace torchtally
