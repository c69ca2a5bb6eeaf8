#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "torchtally/core/arguments.hpp"

namespace torchtally::detail {

/// Calls visit(name, field) for each field, for code that reads or writes them all.
template <class Arguments, class Visitor>
void for_each_argument(Arguments& args, const Visitor& visit) {
  visit("output_dir", args.output_dir);
  visit("overwrite_output_dir", args.overwrite_output_dir);
  visit("run_name", args.run_name);
  visit("num_train_epochs", args.num_train_epochs);
  visit("max_steps", args.max_steps);
  visit("steps_per_epoch", args.steps_per_epoch);
  visit("gradient_accumulation_steps", args.gradient_accumulation_steps);
  visit("max_grad_norm", args.max_grad_norm);
  visit("lr_scheduler_type", args.lr_scheduler_type);
  visit("warmup_steps", args.warmup_steps);
  visit("logging_strategy", args.logging_strategy);
  visit("logging_steps", args.logging_steps);
  visit("eval_strategy", args.eval_strategy);
  visit("eval_steps", args.eval_steps);
  visit("save_strategy", args.save_strategy);
  visit("save_steps", args.save_steps);
  visit("save_seconds", args.save_seconds);
  visit("save_total_limit", args.save_total_limit);
  visit("save_in_background", args.save_in_background);
  visit("metric_for_best_model", args.metric_for_best_model);
  visit("greater_is_better", args.greater_is_better);
  visit("load_best_model_at_end", args.load_best_model_at_end);
  visit("resume_from_checkpoint", args.resume_from_checkpoint);
  visit("seed", args.seed);
  visit("bf16", args.bf16);
  visit("fp16", args.fp16);
  visit("on_nonfinite", args.on_nonfinite);
  visit("tracker_close_timeout", args.tracker_close_timeout);
  visit("use_new_optimizer_options", args.use_new_optimizer_options);
  visit("save_frozen_weights_once", args.save_frozen_weights_once);
  visit("eval_on_start", args.eval_on_start);
  visit("eval_with_grad", args.eval_with_grad);
  visit("max_gathered_bytes", args.max_gathered_bytes);
  visit("move_batches_to_device", args.move_batches_to_device);
  visit("lr_scheduler_kwargs", args.lr_scheduler_kwargs);
  visit("warmup_ratio", args.warmup_ratio);
  visit("logging_steps_ratio", args.logging_steps_ratio);
  visit("eval_steps_ratio", args.eval_steps_ratio);
  visit("save_steps_ratio", args.save_steps_ratio);
  visit("logging_first_step", args.logging_first_step);
  visit("tf32", args.tf32);
}

inline bool warms_up_by_ratio(const TrainingArguments& args) { return args.warmup_ratio.value_or(0) > 0; }

/// Sets the counts of steps that were given as fractions of the run. The fractions stay, for when the total changes.
inline void apply_ratios(TrainingArguments& args, std::int64_t total_steps) {
  // As in transformers, with its rounding: 0.07 of 100 steps are 8, as the product is a little above 7.
  const auto steps_in = [&](double ratio) {
    return static_cast<std::int64_t>(std::clamp(std::ceil(static_cast<double>(total_steps) * ratio), 1.0, 9e18));
  };
  if (warms_up_by_ratio(args)) args.warmup_steps = steps_in(*args.warmup_ratio);
  if (args.logging_steps_ratio) args.logging_steps = steps_in(*args.logging_steps_ratio);
  if (args.eval_steps_ratio) args.eval_steps = steps_in(*args.eval_steps_ratio);
  if (args.save_steps_ratio) args.save_steps = steps_in(*args.save_steps_ratio);
}

inline IntervalStrategy evaluation_strategy(const TrainingArguments& args) {
  const bool has_interval = args.eval_steps || args.eval_steps_ratio;
  return args.eval_strategy.value_or(has_interval ? IntervalStrategy::steps : IntervalStrategy::no);
}

/// That one is there to be read. It steers nothing, so asking for it does not change training.
inline bool is_the_evaluation_on_start(const TrainingArguments& args, std::int64_t step) {
  return args.eval_on_start && step == 0;
}

inline std::string as_eval_key(std::string_view key) {
  return (key.starts_with("eval_") ? "" : "eval_") + std::string{key};
}

/// When a save is due by the count of steps or epochs. A new best asks for its save by itself.
inline IntervalStrategy save_strategy(const TrainingArguments& args) {
  if (args.save_strategy == IntervalStrategy::best) return IntervalStrategy::no;
  const bool has_interval = args.save_steps || args.save_steps_ratio;
  return args.save_strategy.value_or(has_interval ? IntervalStrategy::steps : IntervalStrategy::no);
}

/// The name of an interval that is in use and was given as a fraction of the run, if there is one.
inline std::optional<std::string_view> interval_by_ratio(const TrainingArguments& args) {
  const bool evaluates = evaluation_strategy(args) == IntervalStrategy::steps;
  if (evaluates && args.eval_steps_ratio) return "eval_steps";
  if (save_strategy(args) == IntervalStrategy::steps && args.save_steps_ratio) return "save_steps";
  const bool uses_logging_steps = args.logging_strategy == IntervalStrategy::steps || (evaluates && !args.eval_steps);
  if (uses_logging_steps && args.logging_steps_ratio) return "logging_steps";
  return std::nullopt;
}

inline std::int64_t save_steps(const TrainingArguments& args) { return args.save_steps.value_or(500); }

inline bool saves_regularly(const TrainingArguments& args) {
  return args.save_seconds || save_strategy(args) != IntervalStrategy::no;
}

inline bool keeps_the_best(const TrainingArguments& args) {
  return args.load_best_model_at_end || !args.metric_for_best_model.empty() ||
         args.save_strategy == IntervalStrategy::best;
}

inline bool greater_is_better(std::string_view metric, std::optional<bool> given) {
  return given.value_or(!metric.ends_with("loss"));
}

}  // namespace torchtally::detail
