#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace torchtally::detail {

/// Whether the library writes this key into train or eval records to tell of the run's progress, speed and health. The
/// other keys, `loss` and `eval_loss` among them, tell of the model.
inline bool is_library_key(std::string_view key) {
  static constexpr auto names = std::to_array<std::string_view>({"CPU_PROCESS_0",
                                                                 "GPU_0",
                                                                 "checkpoint",
                                                                 "empty_steps",
                                                                 "epoch",
                                                                 "eval_runtime",
                                                                 "eval_samples_per_second",
                                                                 "eval_steps_per_second",
                                                                 "eval_tokens_per_second",
                                                                 "first_step_time",
                                                                 "flops_per_second",
                                                                 "grad_norm",
                                                                 "hfu",
                                                                 "layer_stats_step",
                                                                 "learning_rate",
                                                                 "loss_scale",
                                                                 "loss_tokens_per_second",
                                                                 "mfu",
                                                                 "no_gradient_layers",
                                                                 "no_gradient_names",
                                                                 "num_input_tokens_seen",
                                                                 "padding_fraction",
                                                                 "rank_wait_time",
                                                                 "samples_per_second",
                                                                 "skipped_steps",
                                                                 "straggler_rank",
                                                                 "straggler_score",
                                                                 "tokens_per_second",
                                                                 "tokens_per_second_per_device",
                                                                 "tokens_with_padding_per_second",
                                                                 "train_mfu",
                                                                 "train_step_mfu",
                                                                 "world_size"});
  static constexpr auto prefixes = std::to_array<std::string_view>(
      {"cpu_memory_", "gpu_memory_", "grad_norm.", "model_load_", "nonfinite_", "update_ratio.", "weight_norm."});
  return std::ranges::count(names, key) > 0 ||
         std::ranges::any_of(prefixes, [&](std::string_view prefix) { return key.starts_with(prefix); });
}

}  // namespace torchtally::detail
