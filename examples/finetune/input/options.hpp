#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "torchtally/config/config.hpp"
#include "torchtally/core/arguments.hpp"

namespace finetune {

/// A low-rank update of the weights, scaled by alpha / rank.
struct Lora {
  std::int64_t rank = 8;
  double alpha = 8;
};

/// Everything that the command line and the config file say. Names and defaults are Hugging Face's.
struct Options {
  torchtally::TrainingArguments training{.num_train_epochs = 3,
                                         .max_grad_norm = 1,
                                         .lr_scheduler_type = torchtally::SchedulerType::linear,
                                         .seed = 42,
                                         .use_new_optimizer_options = true};

  /// A folder with a GPT-2's config.json and weights, or one that ./run finetune has prepared.
  std::filesystem::path model_name_or_path{};
  /// Start from random weights, so that the folder needs only a config.json.
  bool from_scratch = false;
  /// Unset: train every weight.
  std::optional<Lora> lora{};

  std::filesystem::path train_file{};
  /// Empty: no evaluation.
  std::filesystem::path validation_file{};
  /// The length of the rows that plain text is cut into. Unset: the model's positions.
  std::optional<std::int64_t> block_size{};
  std::int64_t per_device_train_batch_size = 8;
  /// If set, training batches hold rows of like length, up to this many positions.
  std::optional<std::int64_t> max_tokens_per_batch{};
  std::int64_t per_device_eval_batch_size = 8;
  bool shuffle = true;
  /// Decides the order of the rows. Unset: `seed` does.
  std::optional<std::uint64_t> data_seed{};

  double learning_rate = 5e-5;
  double weight_decay = 0;
  double adam_beta1 = 0.9;
  double adam_beta2 = 0.999;
  double adam_epsilon = 1e-8;

  /// "auto" for an accelerator if there is one; else a name for torch::Device, such as "cpu" or "cuda:1".
  std::string device = "auto";
  /// The most seconds that a rank waits for the others.
  double ddp_timeout = 1800;

  /// The file with its overrides, for its sections, and to refuse a value in the file's name.
  torchtally::Config config{};

  /// Take the bytes of plain text as its tokens, even where the model does not look byte-level.
  bool text_as_bytes = false;
  /// What --model or the config says, before a relative path is resolved. It may be a name on the Hugging Face Hub.
  std::string model_name{};
  /// The ./run finetune command that has the same arguments, for messages.
  std::string preparing_command{};

  /// False only gets a warning, as a dump of Hugging Face's arguments has it.
  bool do_train = true;
  /// Evaluate the last step, even if nothing else asks for evaluation.
  bool do_eval = false;

  /// Keep only each layer's input, and run the layer again in the backward pass.
  bool gradient_checkpointing = false;
};

/// Reads the command line and its config file. Throws an InputError for anything wrong in either. Empty after --help,
/// which it has printed.
std::optional<Options> parse_command_line(int argc, const char* const* argv);

}  // namespace finetune
