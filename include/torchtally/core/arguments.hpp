#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"

namespace torchtally {

/// When something recurring happens.
enum class IntervalStrategy : std::uint8_t { no, steps, epoch };
inline constexpr std::array<std::string_view, 3> interval_strategy_names{"no", "steps", "epoch"};

/// What the learning rate does after its warm-up: stay, or fall to zero at the last step.
enum class SchedulerType : std::uint8_t { constant, linear, cosine };
inline constexpr std::array<std::string_view, 3> scheduler_type_names{"constant", "linear", "cosine"};

/// What becomes of an update whose loss or gradient is not finite: it is made, left out, or left out and the last.
enum class NonFinitePolicy : std::uint8_t { proceed, skip, stop };
inline constexpr std::array<std::string_view, 3> nonfinite_policy_names{"proceed", "skip", "stop"};

constexpr std::string_view to_string(IntervalStrategy strategy) {
  return interval_strategy_names.at(static_cast<std::size_t>(strategy));
}
constexpr std::string_view to_string(SchedulerType type) {
  return scheduler_type_names.at(static_cast<std::size_t>(type));
}
constexpr std::string_view to_string(NonFinitePolicy policy) {
  return nonfinite_policy_names.at(static_cast<std::size_t>(policy));
}

/// A checkpoint's folder, or `true` for the newest good one in output_dir, starting afresh if there is none.
class ResumeFrom {
 public:
  ResumeFrom() = default;
  // NOLINTBEGIN(google-explicit-constructor): the argument is written as in Hugging Face.
  template <std::same_as<bool> Bool>  // Not a number or a pointer.
  ResumeFrom(Bool from_newest) : newest(from_newest) {}
  ResumeFrom(const char* checkpoint) : path(checkpoint != nullptr ? checkpoint : "") {}
  ResumeFrom(const std::string& checkpoint) : path(checkpoint) {}
  ResumeFrom(std::filesystem::path checkpoint) : path(std::move(checkpoint)) {}
  // NOLINTEND(google-explicit-constructor)

  explicit operator bool() const { return newest || !path.empty(); }

  bool newest = false;
  std::filesystem::path path{};
};

/// The settings of a run, under Hugging Face's names. No default changes training or writes a file.
struct TrainingArguments {
  /// Where metrics.jsonl and train_output.json go. Empty: nowhere.
  std::filesystem::path output_dir{};
  /// Replace the run that output_dir already holds, which is otherwise refused.
  bool overwrite_output_dir = false;
  /// The name that trackers show.
  std::string run_name{};

  /// May be a fraction where the length of an epoch is known.
  double num_train_epochs = 1;
  /// Optimizer updates in all. Overrides num_train_epochs.
  std::optional<std::int64_t> max_steps{};
  /// Updates in an epoch, for data that cannot tell its length.
  std::optional<std::int64_t> steps_per_epoch{};
  std::int64_t gradient_accumulation_steps = 1;

  /// The L2 norm that gradients are clipped to. 0: no clipping.
  double max_grad_norm = 0;
  SchedulerType lr_scheduler_type = SchedulerType::constant;
  std::int64_t warmup_steps = 0;

  IntervalStrategy logging_strategy = IntervalStrategy::steps;
  std::int64_t logging_steps = 500;
  /// Unset: by steps if eval_steps is set, else never.
  std::optional<IntervalStrategy> eval_strategy{};
  /// Unset: logging_steps.
  std::optional<std::int64_t> eval_steps{};

  /// When Run::should_save() turns true. Unset: by steps if save_steps is set, else never.
  std::optional<IntervalStrategy> save_strategy{};
  /// Unset: 500.
  std::optional<std::int64_t> save_steps{};
  /// Also save after the step that ends this many seconds or more after the last save.
  std::optional<double> save_seconds{};
  /// The most checkpoints to keep. Unset: all.
  std::optional<std::int64_t> save_total_limit{};
  /// Write from a snapshot while training goes on, where memory allows.
  bool save_in_background = true;
  /// The key of eval records by which the best checkpoint is chosen.
  std::string metric_for_best_model{};
  /// Unset: true, unless the metric's name ends in "loss".
  std::optional<bool> greater_is_better{};
  bool load_best_model_at_end = false;
  ResumeFrom resume_from_checkpoint{};

  /// Seeds LibTorch's generators when training begins.
  std::optional<std::uint64_t> seed{};

  /// Autocast to one of these. fp16 also scales the loss.
  bool bf16 = false;
  bool fp16 = false;
  NonFinitePolicy on_nonfinite = NonFinitePolicy::proceed;

  /// The most seconds that the end of a run waits for trackers.
  double tracker_close_timeout = 10;
};

/// Throws an InputError that names the first impossible argument.
inline void validate(const TrainingArguments& args) {
  const auto require_at_least = [](std::int64_t least, std::string_view name, std::optional<std::int64_t> value) {
    if (value && *value < least)
      detail::fail("TrainingArguments", "{} must be at least {}, got {}", name, least, *value);
  };
  if (!std::isfinite(args.num_train_epochs) || args.num_train_epochs <= 0) {
    detail::fail("TrainingArguments", "num_train_epochs must be a finite number above 0, got {}",
                 args.num_train_epochs);
  }
  if (std::isnan(args.max_grad_norm) || args.max_grad_norm < 0) {
    detail::fail("TrainingArguments", "max_grad_norm must be above 0, or 0 for no clipping, got {}",
                 args.max_grad_norm);
  }
  if (std::isnan(args.tracker_close_timeout) || args.tracker_close_timeout < 0) {
    detail::fail("TrainingArguments", "tracker_close_timeout must be at least 0, got {}", args.tracker_close_timeout);
  }
  if (args.save_seconds && !(*args.save_seconds > 0)) {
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
}

}  // namespace torchtally
