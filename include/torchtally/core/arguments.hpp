#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/core/error.hpp"

namespace torchtally {

/// When logging, evaluation or saving happens.
enum class IntervalStrategy : std::uint8_t {
  no,     ///< Never.
  steps,  ///< Every so many steps.
  epoch,  ///< At the end of each epoch.
  best,   ///< For saving only: after each best evaluation so far, by metric_for_best_model or else by eval_loss.
};
/// What the learning rate does after its warm-up, as in Hugging Face's schedule of the same name.
enum class SchedulerType : std::uint8_t {
  constant,                   ///< Stays at its highest.
  linear,                     ///< Falls to 0 in a straight line.
  cosine,                     ///< Falls to 0 along a cosine.
  cosine_with_restarts,       ///< Falls along a cosine `num_cycles` times, and jumps back up in between.
  cosine_with_min_lr,         ///< Falls along a cosine to `min_lr` or `min_lr_rate`.
  cosine_warmup_with_min_lr,  ///< As cosine_with_min_lr, with a warm-up that begins at `warmup_lr_rate`.
  polynomial,                 ///< Falls as the share of the steps that is left, raised to `power`.
  inverse_sqrt,               ///< Falls with the inverse square root of the step.
  warmup_stable_decay,        ///< Stays at its highest, and then falls over `num_decay_steps`.
};
/// What the Trainer does when a loss or a gradient is NaN or infinite.
enum class NonFinitePolicy : std::uint8_t {
  proceed,  ///< Updates the weights anyway.
  skip,     ///< Skips the update, and goes on.
  stop,     ///< Skips the update, and stops the run.
};

/// How config files spell each IntervalStrategy, in the order of the enum.
inline constexpr std::array<std::string_view, 4> interval_strategy_names{"no", "steps", "epoch", "best"};
/// How config files spell each SchedulerType, in the order of the enum.
inline constexpr auto scheduler_type_names =
    std::to_array<std::string_view>({"constant", "linear", "cosine", "cosine_with_restarts", "cosine_with_min_lr",
                                     "cosine_warmup_with_min_lr", "polynomial", "inverse_sqrt", "warmup_stable_decay"});
/// How config files spell each NonFinitePolicy, in the order of the enum.
inline constexpr std::array<std::string_view, 3> nonfinite_policy_names{"proceed", "skip", "stop"};

/// The name of one IntervalStrategy.
constexpr std::string_view to_string(IntervalStrategy strategy) {
  return interval_strategy_names.at(static_cast<std::size_t>(strategy));
}
/// The name of one SchedulerType.
constexpr std::string_view to_string(SchedulerType type) {
  return scheduler_type_names.at(static_cast<std::size_t>(type));
}
/// The name of one NonFinitePolicy.
constexpr std::string_view to_string(NonFinitePolicy policy) {
  return nonfinite_policy_names.at(static_cast<std::size_t>(policy));
}

/// Where a run resumes from. Give a checkpoint's folder, or `true` for the newest good checkpoint in output_dir. With
/// `true` and no checkpoint there, the run starts afresh, unless the folder holds a finished run.
class ResumeFrom {
 public:
  ResumeFrom() = default;  ///< Asks for no resume.
  /// `true` asks for the newest good checkpoint, and `false` for no resume.
  template <std::same_as<bool> Bool>  // Not a number or a pointer.
  ResumeFrom(Bool from_newest) : newest(from_newest) {}
  /// Asks for the checkpoint in this folder. A null pointer or an empty text asks for no resume.
  ResumeFrom(const char* checkpoint) : path(checkpoint != nullptr ? checkpoint : "") {}
  ResumeFrom(const std::string& checkpoint) : path(checkpoint) {}  ///< Asks for the checkpoint in this folder.
  ResumeFrom(std::filesystem::path checkpoint) : path(std::move(checkpoint)) {}  ///< Asks for this checkpoint.

  /// Whether a resume was asked for, in either way.
  explicit operator bool() const { return newest || !path.empty(); }

  bool newest = false;           ///< Whether `true` was given.
  std::filesystem::path path{};  ///< The folder that was given, or else an empty path.
};

/// The options of a schedule. One that the schedule does not take is refused.
struct SchedulerOptions {
  std::optional<double> min_lr{};       ///< The learning rate at which a decay ends. Do not give min_lr_rate too.
  std::optional<double> min_lr_rate{};  ///< Where a decay ends, as a fraction of the highest learning rate.
  std::optional<double> num_cycles{};   ///< The periods of a cosine. If unset, it is 0.5, or 1 with restarts.
  std::optional<double> power{};        ///< The exponent of `polynomial`. If unset, it is 1.
  /// The steps in which `inverse_sqrt` falls to 0.71. If unset, it is the warm-up's length, or 10,000 without a
  /// warm-up.
  std::optional<double> timescale{};
  /// The fraction of the highest learning rate at which `cosine_warmup_with_min_lr` begins.
  std::optional<double> warmup_lr_rate{};
  /// The steps over which `warmup_stable_decay` falls.
  std::optional<std::int64_t> num_decay_steps{};
  /// The steps for which `warmup_stable_decay` stays level. If unset, the decay ends with the run.
  std::optional<std::int64_t> num_stable_steps{};
  /// The shape in which `warmup_stable_decay` rises: "linear", "cosine" or "1-sqrt". If unset, it is "linear".
  std::optional<std::string> warmup_type{};
  /// The shape in which `warmup_stable_decay` falls, with the same choices. If unset, it is "cosine".
  std::optional<std::string> decay_type{};
};

/// The settings of a run, under Hugging Face's names. No default changes training or writes a file. A Run says when to
/// log, evaluate, save and stop, and applies `tf32`. The Trainer also applies clipping, the schedule, the seed and
/// autocast.
struct TrainingArguments {
  /// The folder for metrics.jsonl, train_output.json and checkpoints. If it is empty, nothing is written.
  std::filesystem::path output_dir{};
  /// Deletes the run that output_dir already holds, but no other file. Without this, a folder with a run is refused.
  bool overwrite_output_dir = false;
  /// The name that trackers show.
  std::string run_name{};

  /// Passes over the data. It may be a fraction if the length of an epoch is known.
  double num_train_epochs = 1;
  /// The steps of the whole run. It overrides num_train_epochs.
  std::optional<std::int64_t> max_steps{};
  /// The steps in an epoch, for data that cannot tell its length.
  std::optional<std::int64_t> steps_per_epoch{};
  /// The micro-batches in a step.
  std::int64_t gradient_accumulation_steps = 1;

  /// The L2 norm that gradients are clipped to. 0 turns clipping off.
  double max_grad_norm = 0;
  /// The schedule of the learning rate. A decay needs max_steps, or epochs of a known length.
  SchedulerType lr_scheduler_type = SchedulerType::constant;
  /// The steps over which the learning rate rises from zero.
  std::int64_t warmup_steps = 0;

  /// When a train record is made.
  IntervalStrategy logging_strategy = IntervalStrategy::steps;
  /// The steps from one train record to the next.
  std::int64_t logging_steps = 500;
  /// When the model is evaluated. If unset, it is `steps` when eval_steps is set, and otherwise `no`.
  std::optional<IntervalStrategy> eval_strategy{};
  /// The steps from one evaluation to the next. If unset, it is logging_steps.
  std::optional<std::int64_t> eval_steps{};

  /// When a checkpoint is saved. If unset, it is `steps` when save_steps is set, and otherwise `no`.
  std::optional<IntervalStrategy> save_strategy{};
  /// The steps from one checkpoint to the next. If unset, it is 500.
  std::optional<std::int64_t> save_steps{};
  /// Also saves after the first step that ends at least this many seconds after the last save.
  std::optional<double> save_seconds{};
  /// The most checkpoints to keep. The newest, the best and the newest with finite weights always stay. If unset or 0,
  /// all stay.
  std::optional<std::int64_t> save_total_limit{};
  /// Writes a checkpoint from a copy while training goes on, if there is memory for the copy.
  bool save_in_background = true;
  /// The key of eval records by which the best checkpoint is chosen.
  std::string metric_for_best_model{};
  /// Whether a higher metric_for_best_model is better. If unset, higher is better unless the name ends in "loss".
  std::optional<bool> greater_is_better{};
  /// Loads the best checkpoint's weights when training ends.
  bool load_best_model_at_end = false;
  /// The checkpoint to continue from.
  ResumeFrom resume_from_checkpoint{};

  /// Seeds LibTorch's generators when training begins. Each rank adds its own number to the seed.
  std::optional<std::uint64_t> seed{};

  /// Runs the step function under autocast to bfloat16. Do not set fp16 too.
  bool bf16 = false;
  /// Runs the step function under autocast to float16, and scales the loss. Do not set bf16 too.
  bool fp16 = false;
  /// What happens to an update whose loss or gradient is NaN or infinite.
  NonFinitePolicy on_nonfinite = NonFinitePolicy::proceed;

  /// The most seconds that the end of a run waits for trackers.
  double tracker_close_timeout = 10;

  /// Lets a resume change an option of the optimizer, such as the learning rate. If the program now builds the
  /// optimizer with another value than at the run's start, the new value replaces the saved value.
  bool use_new_optimizer_options = false;
  /// Parameters that need no gradient are written once, and each further checkpoint gets a hard link to that file.
  bool save_frozen_weights_once = false;

  /// Also evaluates before the first step, unless the run resumes. EarlyStopping, ReduceOnPlateau and the choice of the
  /// best checkpoint ignore that evaluation.
  bool eval_on_start = false;
  /// Evaluates with gradients on, for a model that differentiates in its forward pass.
  bool eval_with_grad = false;
  /// The most bytes that Context::gather() may collect in one evaluation on all ranks, or that one predict() may give.
  std::int64_t max_gathered_bytes = std::int64_t{4} << 30;
  /// The Trainer moves each batch's tensors to the model's device, with no thread. Your data itself is not changed.
  bool move_batches_to_device = false;

  /// The options of lr_scheduler_type.
  SchedulerOptions lr_scheduler_kwargs{};
  /// Replaces warmup_steps by this fraction of the run's steps, unless the fraction is 0. This ratio and the three
  /// below are rounded up to whole steps, and need max_steps, epochs of a known length, or Run::plan_steps().
  std::optional<double> warmup_ratio{};
  std::optional<double> logging_steps_ratio{};  ///< Replaces logging_steps by this fraction of the run's steps.
  std::optional<double> eval_steps_ratio{};     ///< Replaces eval_steps by this fraction of the run's steps.
  std::optional<double> save_steps_ratio{};     ///< Replaces save_steps by this fraction of the run's steps.
  /// Also makes a train record of the first step.
  bool logging_first_step = false;
  /// Whether cuBLAS and cuDNN may compute float32 in TF32 during a Run. If unset, LibTorch's switches are left alone.
  std::optional<bool> tf32{};
};

/// Throws an InputError that names the first impossible argument. Run and Trainer call it when they are made.
void validate(const TrainingArguments& args);

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/arguments.ipp"
#endif
