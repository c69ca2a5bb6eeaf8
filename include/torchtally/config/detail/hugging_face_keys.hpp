#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/config/detail/values.hpp"

// The keys of transformers' TrainingArguments, in versions 4 and 5, that are no field of ours. They are judged here
// only if the program has not read them itself.
namespace torchtally::detail {

/// Any value is accepted: it changes no result, or it only tunes something that another key must turn on.
inline constexpr auto keys_without_bearing = std::to_array<std::string_view>({"_n_gpu",
                                                                              "average_tokens_across_devices",
                                                                              "batch_eval_metrics",
                                                                              "dataloader_num_workers",
                                                                              "dataloader_persistent_workers",
                                                                              "dataloader_pin_memory",
                                                                              "dataloader_prefetch_factor",
                                                                              "ddp_backend",
                                                                              "ddp_broadcast_buffers",
                                                                              "ddp_bucket_cap_mb",
                                                                              "ddp_find_unused_parameters",
                                                                              "ddp_static_graph",
                                                                              "ddp_timeout",
                                                                              "disable_tqdm",
                                                                              "dispatch_batches",
                                                                              "do_eval",
                                                                              "do_train",
                                                                              "eval_accumulation_steps",
                                                                              "eval_do_concat_batches",
                                                                              "eval_use_gather_object",
                                                                              "fp16_backend",
                                                                              "fp16_opt_level",
                                                                              "fsdp_config",
                                                                              "fsdp_min_num_params",
                                                                              "fsdp_transformer_layer_cls_to_wrap",
                                                                              "generation_config",
                                                                              "generation_max_length",
                                                                              "generation_num_beams",
                                                                              "gradient_checkpointing_kwargs",
                                                                              "half_precision_backend",
                                                                              "hub_always_push",
                                                                              "hub_model_id",
                                                                              "hub_private_repo",
                                                                              "hub_revision",
                                                                              "hub_strategy",
                                                                              "hub_token",
                                                                              "include_for_metrics",
                                                                              "include_inputs_for_metrics",
                                                                              "include_num_input_tokens_seen",
                                                                              "include_tokens_per_second",
                                                                              "label_names",
                                                                              "length_column_name",
                                                                              "liger_kernel_config",
                                                                              "local_rank",
                                                                              "log_level",
                                                                              "log_level_replica",
                                                                              "log_on_each_node",
                                                                              "logging_nan_inf_filter",
                                                                              "prediction_loss_only",
                                                                              "project",
                                                                              "push_to_hub_model_id",
                                                                              "push_to_hub_organization",
                                                                              "push_to_hub_token",
                                                                              "ray_scope",
                                                                              "remove_unused_columns",
                                                                              "restore_callback_states_from_checkpoint",
                                                                              "torch_empty_cache_steps",
                                                                              "tpu_metrics_debug",
                                                                              "trackio_bucket_id",
                                                                              "trackio_space_id",
                                                                              "trackio_static_space_id",
                                                                              "use_cache",
                                                                              "use_legacy_prediction_loop"});

/// A key that is accepted only where it is null or has its usual value.
struct LimitedKey {
  std::string_view name;
  /// What the refusal says.
  std::string_view advice;
  /// If empty, that is whatever means "off": false, 0, or an empty text, list or section.
  std::string_view usual{};
};

inline constexpr std::string_view no_compiler = "LibTorch has no torch.compile; remove the key";
inline constexpr std::string_view no_sharding =
    "every rank holds the whole model; remove the key, and start the ranks with torchrun, mpirun or srun";
inline constexpr std::string_view no_full_eval =
    "evaluation runs at the precision of training; remove the key, and set bf16 or fp16";
inline constexpr std::string_view no_such_thing = "torchtally has nothing of the kind; remove the key";
inline constexpr std::string_view by_length =
    "batch by length with torchtally::LengthBatches, or in finetune with max_tokens_per_batch";
inline constexpr std::string_view own_device = "the program chooses the device, and does not read this key";
inline constexpr std::string_view own_optimizer = "the program makes the optimizer, and does not read this key";
inline constexpr std::string_view own_batches = "the program makes the batches, and does not read this key";

/// What the program decides in any case. So the usual value, which a dump of transformers' arguments has, gets a
/// warning.
inline constexpr auto keys_of_the_program = std::to_array<LimitedKey>({
    {"learning_rate", own_optimizer, "5e-5"},
    {"weight_decay", own_optimizer},
    {"adam_beta1", own_optimizer, "0.9"},
    {"adam_beta2", own_optimizer, "0.999"},
    {"adam_epsilon", own_optimizer, "1e-8"},
    {"per_device_train_batch_size", own_batches, "8"},
    {"per_device_eval_batch_size", own_batches, "8"},
});

inline constexpr auto keys_of_what_we_lack = std::to_array<LimitedKey>({
    {"adafactor", own_optimizer},
    {"auto_find_batch_size", "set a batch size; callbacks.profile says which should fit once memory runs out"},
    {"bf16_full_eval", no_full_eval},
    {"data_seed", "the program shuffles the data, and does not read this key", "null"},
    {"dataloader_drop_last", own_batches},
    {"debug", "to find where NaN or infinity begins, add callbacks.nan_trace"},
    {"deepspeed", no_sharding},
    {"do_predict", "no key starts a prediction; the program calls Trainer::predict()"},
    {"enable_jit_checkpoint", "to save on a signal, add callbacks.signals"},
    {"eval_delay", "evaluation cannot be delayed; remove the key, or ask for it with ctx.control.should_evaluate"},
    {"fp16_full_eval", no_full_eval},
    {"fsdp", no_sharding},
    {"full_determinism", "set seed, and call at::globalContext().setDeterministicAlgorithms(true, false)"},
    {"gradient_checkpointing", "the program does not read this key; it can put its layers into torchtally::recompute"},
    {"group_by_length", by_length},
    {"ignore_data_skip", "a resume always returns to its place in the data; remove the key"},
    {"jit_mode_eval", no_such_thing},
    {"label_smoothing_factor", "the step function makes the loss, and the program does not read this key"},
    {"mp_parameters", no_sharding},
    {"neftune_noise_alpha", no_such_thing},
    {"no_cuda", own_device},
    {"optim", "the program makes the optimizer; only adamw_torch and adamw_torch_fused are accepted", "adamw_torch"},
    {"optim_args", own_optimizer},
    {"optim_target_modules", own_optimizer},
    {"parallelism_config", no_sharding},
    {"past_index", no_such_thing, "-1"},
    {"per_gpu_eval_batch_size", "this is a former name of per_device_eval_batch_size"},
    {"per_gpu_train_batch_size", "this is a former name of per_device_train_batch_size"},
    {"predict_with_generate", "nothing is generated for you; do so in the evaluation's step function"},
    {"push_to_hub", "nothing is uploaded; remove the key, and upload the folder afterwards with hf upload"},
    {"save_on_each_node", "checkpoints need a file system that all ranks share; remove the key"},
    {"save_only_model", "a checkpoint always has all that a resume needs; to save space, set save_total_limit"},
    {"save_safetensors", "weights are always saved as safetensors; remove the key", "true"},
    {"skip_memory_metrics", "for memory figures, add callbacks.cpu_memory or callbacks.gpu_memory", "true"},
    {"sortish_sampler", by_length},
    {"split_batches", own_batches},
    {"torch_compile", no_compiler},
    {"torch_compile_backend", no_compiler},
    {"torch_compile_mode", no_compiler},
    {"torchdynamo", no_compiler},
    {"tp_size", no_sharding},
    {"tpu_num_cores", no_such_thing},
    {"train_sampling_strategy",
     "the program orders the data; see torchtally::LengthBatches, or finetune's shuffle and max_tokens_per_batch",
     "random"},
    {"use_cpu", own_device},
    {"use_ipex", no_such_thing},
    {"use_liger_kernel", "there are no Liger kernels; torchtally::linear_cross_entropy saves the memory of the logits"},
    {"use_mps_device", own_device},
});

/// configure() acts on the first two.
inline constexpr auto keys_judged_apart =
    std::to_array<std::string_view>({"report_to", "logging_dir", "accelerator_config"});

inline bool is_off(const ConfigTree& value) {
  if (value.is_structured()) return value.empty();
  const std::string word = in_lower_case(without_blanks(text_from(value).value_or("")));
  return word.empty() || word == "none" || real_from(value) == 0.0 || !flag_from(value).value_or(true);
}

inline bool is_usual(const ConfigTree& value, std::string_view usual) {
  if (usual.empty() || value.is_null()) return is_off(value);
  if (const auto number = number_in<double>(usual)) return real_from(value) == number;
  if (const auto flag = flag_in(usual)) return flag_from(value) == flag;
  const std::string word = in_lower_case(without_blanks(text_from(value).value_or("")));
  return word == usual || (usual == "adamw_torch" && (word == "adamw_torch_fused" || word == "adamw_hf"));
}

inline std::vector<std::string_view> hugging_face_keys() {
  std::vector<std::string_view> names{keys_without_bearing.begin(), keys_without_bearing.end()};
  names.insert(names.end(), keys_judged_apart.begin(), keys_judged_apart.end());
  for (const LimitedKey& key : keys_of_the_program) names.push_back(key.name);
  for (const LimitedKey& key : keys_of_what_we_lack) names.push_back(key.name);
  return names;
}

/// Why a key of Hugging Face's is refused with this value. Absent if it is accepted, or is no such key.
inline std::optional<std::string> unmet_request(std::string_view key, const ConfigTree& value) {
  const auto refusal = [&](std::string_view advice) {
    return fmt::format("{} is not supported: {}", value.is_structured() ? "this" : shown_value(value), advice);
  };
  if (key == "accelerator_config" && !is_off(value)) {
    if (!value.is_object()) return refusal("Accelerate's files are not read; remove the key");
    if (!is_off(value.value("split_batches", ConfigTree{})))
      return fmt::format("split_batches is not supported: {}", own_batches);
  }
  for (const std::span<const LimitedKey> keys :
       {std::span<const LimitedKey>{keys_of_the_program}, std::span<const LimitedKey>{keys_of_what_we_lack}}) {
    const auto found = std::ranges::find(keys, key, &LimitedKey::name);
    if (found != keys.end() && !is_usual(value, found->usual)) return refusal(found->advice);
  }
  return std::nullopt;
}

}  // namespace torchtally::detail
