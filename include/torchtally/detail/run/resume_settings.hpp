#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "torchtally/core/error.hpp"
#include "torchtally/core/json.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/folder/secrets.hpp"
#include "torchtally/detail/support/arguments.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/scheduler_options.hpp"

namespace torchtally::detail {

inline std::string inexact_resume(std::string_view key, std::string_view was, std::string_view is) {
  return fmt::format("[Checkpoints] {} was {} and is now {}, so this may not be the run that it would have been",
                     printable(key), was, is);
}

/// Refuses the changes after which a checkpoint's place in the data means nothing, and warns of the others that change
/// training.
inline void compare_arguments(const nlohmann::json& saved, const TrainingArguments& args, bool ranks_changed,
                              const std::function<void(const std::string&)>& warn) {
  for_each_change(saved, args, [&](const std::string& key, const std::string& was, const std::string& is) {
    if (key == "gradient_accumulation_steps" && ranks_changed) return;  // To keep the batch. The caller says so.
    if (key == "gradient_accumulation_steps" || key == "steps_per_epoch") {
      fail("Checkpoints", "cannot resume: {} was {} and is now {}; set it back, or start a new run", key, was, is);
    }
    // The count follows from the ratio and the run's length, and a change of either has its own warning.
    if (key == "warmup_steps" && warms_up_by_ratio(args) && saved.contains("warmup_ratio")) return;
    const bool is_the_length = key == "max_steps" || key == "num_train_epochs";
    if (is_the_length && (decays_to_the_end(args) || warms_up_by_ratio(args))) warn(inexact_resume(key, was, is));
    if (key == "warmup_ratio" && warms_up_by_ratio(args) && saved.contains(key)) warn(inexact_resume(key, was, is));
    for (const std::string_view weighty : {"max_grad_norm", "lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps",
                                           "seed", "bf16", "fp16", "tf32", "on_nonfinite"}) {
      if (key == weighty) warn(inexact_resume(key, was, is));
    }
  });
}

/// Warns of each key that has changed since `state`, a checkpoint's state.json. Secrets are neither compared nor shown.
inline void compare_metadata(const nlohmann::json& state, nlohmann::json now,
                             const std::function<void(const std::string&)>& warn) {
  nlohmann::json then = state.at("metadata");
  secrets::make_shareable(then);
  secrets::make_shareable(now);
  // A program that has moved on from torchtally 0.1.0 may tell more than it did, as finetune does.
  const bool is_from_first_release = !state.contains("packed");
  for_each_change(then, now, [&](const std::string& key, const std::string& was, const std::string& is) {
    if (key == "gradient_checkpointing") return;  // It trains the same weights.
    if (then.contains(key) || !is_from_first_release) warn(inexact_resume(key, was, is));
  });
}

}  // namespace torchtally::detail
