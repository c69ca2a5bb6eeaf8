#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "torchtally/core/error.hpp"
#include "torchtally/core/json.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/folder/secrets.hpp"
#include "torchtally/detail/support/json.hpp"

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
    const bool sets_the_decay =
        (key == "max_steps" || key == "num_train_epochs") && args.lr_scheduler_type != SchedulerType::constant;
    for (const std::string_view weighty :
         {"max_grad_norm", "lr_scheduler_type", "warmup_steps", "seed", "bf16", "fp16", "on_nonfinite"}) {
      if (key == weighty || sets_the_decay) warn(inexact_resume(key, was, is));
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
    if (then.contains(key) || !is_from_first_release) warn(inexact_resume(key, was, is));
  });
}

}  // namespace torchtally::detail
