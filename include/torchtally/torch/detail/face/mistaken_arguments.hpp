#pragma once

#include <type_traits>

#include "torchtally/core/arguments.hpp"

// A compiler only says that nothing matches where the braces of an argument do not fit. These types match in that case,
// so that the first error can say what is wrong.
namespace torchtally::detail {

/// Matches any argument, and worse than a forwarding reference does.
struct AnyArgument {
  template <class T>
  AnyArgument(const T& /*argument*/) {}
};

/// Whether the Trainer can borrow or own an argument that was given as a T&&.
template <class T>
concept BorrowedOrMovable = std::is_constructible_v<T, T&&>;

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-forwarding-reference-overload): the parameters are names.
#define TORCHTALLY_CHECKED_FIELD(name, is_right, message)                  \
  struct name##_field {                                                    \
    name##_field() = default;                                              \
    template <class Value>                                                 \
    __attribute__((unavailable(#name " " message))) name##_field(Value&&); \
    template <class Value>                                                 \
      requires(is_right)                                                   \
    name##_field(Value&&) {}                                               \
  } name {                                                                 \
  }
#define TORCHTALLY_FIELD(name, message) \
  TORCHTALLY_CHECKED_FIELD(name, (std::is_convertible_v<Value, decltype(TrainingArguments::name)>), message)
#define TORCHTALLY_PLAIN_FIELD(name) \
  TORCHTALLY_FIELD(name, "takes no value of this type; see torchtally::TrainingArguments")
#define TORCHTALLY_NO_FIELD(name, advice) \
  TORCHTALLY_CHECKED_FIELD(name, std::is_void_v<Value>, "is no field of torchtally::TrainingArguments; " advice)

/// The fields of TrainingArguments in their order, and then those that people expect there. Each matches any value.
/// Without this, GCC names no such field where the Trainer's arguments stand in parentheses.
struct MistakenArguments {
  TORCHTALLY_PLAIN_FIELD(output_dir);
  TORCHTALLY_PLAIN_FIELD(overwrite_output_dir);
  TORCHTALLY_PLAIN_FIELD(run_name);
  TORCHTALLY_PLAIN_FIELD(num_train_epochs);
  TORCHTALLY_PLAIN_FIELD(max_steps);
  TORCHTALLY_PLAIN_FIELD(steps_per_epoch);
  TORCHTALLY_PLAIN_FIELD(gradient_accumulation_steps);
  TORCHTALLY_PLAIN_FIELD(max_grad_norm);
  TORCHTALLY_FIELD(lr_scheduler_type, "takes a torchtally::SchedulerType, such as SchedulerType::cosine");
  TORCHTALLY_PLAIN_FIELD(warmup_steps);
  TORCHTALLY_FIELD(logging_strategy, "takes a torchtally::IntervalStrategy, such as IntervalStrategy::epoch");
  TORCHTALLY_PLAIN_FIELD(logging_steps);
  TORCHTALLY_FIELD(eval_strategy, "takes a torchtally::IntervalStrategy, such as IntervalStrategy::epoch");
  TORCHTALLY_PLAIN_FIELD(eval_steps);
  TORCHTALLY_FIELD(save_strategy, "takes a torchtally::IntervalStrategy, such as IntervalStrategy::epoch");
  TORCHTALLY_PLAIN_FIELD(save_steps);
  TORCHTALLY_PLAIN_FIELD(save_seconds);
  TORCHTALLY_PLAIN_FIELD(save_total_limit);
  TORCHTALLY_PLAIN_FIELD(save_in_background);
  TORCHTALLY_PLAIN_FIELD(metric_for_best_model);
  TORCHTALLY_PLAIN_FIELD(greater_is_better);
  TORCHTALLY_PLAIN_FIELD(load_best_model_at_end);
  TORCHTALLY_PLAIN_FIELD(resume_from_checkpoint);
  TORCHTALLY_PLAIN_FIELD(seed);
  TORCHTALLY_PLAIN_FIELD(bf16);
  TORCHTALLY_PLAIN_FIELD(fp16);
  TORCHTALLY_FIELD(on_nonfinite, "takes a torchtally::NonFinitePolicy, such as NonFinitePolicy::skip");
  TORCHTALLY_PLAIN_FIELD(tracker_close_timeout);
  TORCHTALLY_PLAIN_FIELD(use_new_optimizer_options);
  TORCHTALLY_PLAIN_FIELD(save_frozen_weights_once);
  TORCHTALLY_PLAIN_FIELD(eval_on_start);
  TORCHTALLY_PLAIN_FIELD(eval_with_grad);
  TORCHTALLY_PLAIN_FIELD(max_gathered_bytes);
  TORCHTALLY_PLAIN_FIELD(move_batches_to_device);
  TORCHTALLY_PLAIN_FIELD(lr_scheduler_kwargs);
  TORCHTALLY_PLAIN_FIELD(warmup_ratio);
  TORCHTALLY_PLAIN_FIELD(logging_steps_ratio);
  TORCHTALLY_PLAIN_FIELD(eval_steps_ratio);
  TORCHTALLY_PLAIN_FIELD(save_steps_ratio);
  TORCHTALLY_PLAIN_FIELD(logging_first_step);
  TORCHTALLY_PLAIN_FIELD(tf32);
  TORCHTALLY_NO_FIELD(learning_rate, "give it to the optimizer");
  TORCHTALLY_NO_FIELD(weight_decay, "give it to the optimizer");
  TORCHTALLY_NO_FIELD(optim, "make the optimizer yourself");
  TORCHTALLY_NO_FIELD(per_device_train_batch_size, "the data makes the batches");
  TORCHTALLY_NO_FIELD(per_device_eval_batch_size, "the data makes the batches");
  TORCHTALLY_NO_FIELD(report_to, "call add_tracker()");
  TORCHTALLY_NO_FIELD(evaluation_strategy, "its name is eval_strategy");
};
// NOLINTEND(bugprone-macro-parentheses, bugprone-forwarding-reference-overload)

#undef TORCHTALLY_NO_FIELD
#undef TORCHTALLY_PLAIN_FIELD
#undef TORCHTALLY_FIELD
#undef TORCHTALLY_CHECKED_FIELD

/// As an aggregate's last member, it fails a call in which the compiler has found nothing else wrong.
struct NeverMade {
  __attribute__((
      unavailable("the Trainer's last arguments must be a torchtally::TrainingArguments and an Environment; write the "
                  "type in front of the braces")))
  NeverMade();
};

struct WrongField;
struct UnknownField;

}  // namespace torchtally::detail
