#include "train.hpp"

#include <fmt/format.h>
#include <torch/torch.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <torchtally/torchtally.hpp>
#include <utility>
#include <vector>

#include "attention_choice.hpp"
#include "input/batches.hpp"
#include "input/export_notes.hpp"
#include "input/model_folder.hpp"
#include "input/replaced_files.hpp"
#include "input/setup.hpp"
#include "input/text.hpp"
#include "language_model.hpp"

namespace finetune {
namespace {

namespace tt = torchtally;

torch::Device choose_device(const Options& options) {
  if (options.device == "auto") {
    if (torch::cuda::is_available()) return torch::kCUDA;
    return torch::mps::is_available() ? torch::kMPS : torch::kCPU;
  }
  try {
    const torch::Device device{options.device};
    // Each rank would take memory on the first GPU.
    if (device.is_cuda() && !device.has_index() && torch::cuda::is_available()) return device;
    torch::ones({1}, device).item();  // Fails where the device is absent or holds no data.
    return device;
  } catch (const c10::Error& error) {
    const std::string_view reason = error.what_without_backtrace();
    options.config.refuse(
        "device", fmt::format("expected auto, cpu or a device that this machine has, got \"{}\": {}",
                              excerpt(options.device), printable(reason.substr(0, reason.find_first_of(".\n")))));
  }
}

tt::AdamW make_optimizer(torch::nn::Module& model, const Options& options) {
  const auto settings = torch::optim::AdamWOptions{options.learning_rate}
                            .betas({options.adam_beta1, options.adam_beta2})
                            .eps(options.adam_epsilon)
                            .weight_decay(options.weight_decay);
  return tt::AdamW{tt::decay_groups(model, settings), settings};
}

/// The same on every rank.
std::optional<std::uint64_t> shuffle_seed(const Options& options, tt::Group& group) {
  if (!options.shuffle) return std::nullopt;
  const auto given = options.data_seed ? options.data_seed : options.training.seed;
  std::uint64_t seed = given ? *given : std::random_device{}();
  group.broadcast(std::as_writable_bytes(std::span{&seed, 1}));
  return seed;
}

Batches training_batches(const Options& options, const DataLimits& limits, std::optional<std::uint64_t> seed) {
  Dataset rows = read_dataset(options.train_file, limits);
  if (!options.max_tokens_per_batch) return {std::move(rows), options.per_device_train_batch_size, seed};
  try {
    return Batches::by_length(std::move(rows), *options.max_tokens_per_batch, seed);
  } catch (const tt::InputError& error) {
    options.config.refuse("max_tokens_per_batch", error.what());
  }
}

}  // namespace

tt::TrainOutput train(const Options& options, const tt::RunSetup& extras) try {
  const tt::ModelLoadTimer load;
  const tt::RunSetup setup = make_setup(options, load);
  check_model_folder(options);
  check_output_folder(options);
  const std::filesystem::path model_dir = std::filesystem::absolute(output_model_dir(options));
  const bool overwrites_its_run = options.training.overwrite_output_dir && !options.training.resume_from_checkpoint &&
                                  std::filesystem::exists(options.training.output_dir / "run_manifest.json");
  const auto model = is_exported(options.model_name_or_path) ? open_exported(options) : open_gpt2(options);
  const CompanionFiles companions{options.model_name_or_path};
  const ModelSizes sizes = model->sizes();
  if (options.lora && options.lora->rank > sizes.width) {
    options.config.section("lora").refuse(
        "rank", fmt::format("expected at most {}, the model's width, got {}", sizes.width, options.lora->rank));
  }
  const tt::Job job = tt::join_job({.device = choose_device(options), .timeout = options.ddp_timeout});
  const torch::Device device = job.device;
  if (device.is_cpu()) tt::use_onednn_products();

  const DataLimits limits = data_limits(options, sizes.vocab_size, sizes.positions);
  Batches batches = training_batches(options, limits, shuffle_seed(options, *job.group));
  std::optional<Batches> validation;
  if (!options.validation_file.empty()) {
    validation.emplace(read_dataset(options.validation_file, limits), options.per_device_eval_batch_size);
  }

  if (options.training.seed) torch::manual_seed(*options.training.seed);
  if (auto* sampler = setup.find_callback<tt::SystemSampler>()) sampler->start();  // To cover the load.
  std::shared_ptr<torch::nn::Module> module;
  load.measure([&] { module = model->load(device); });
  if (options.lora) model->add_lora(*options.lora);
  tt::AdamW optimizer = make_optimizer(*module, options);
  if (device.is_cpu()) tt::keep_freed_memory();

  const AttentionChoice attention{batches, validation};
  const auto step = [&](const Batch& batch) {
    attention.choose_for(batch, module->is_training());
    return tt::StepResult{model->loss(batch), batch.counts};
  };
  tt::Trainer trainer{module, optimizer, tt::Shard{batches, *job.group}, step, options.training, job.environment()};
  if (validation) trainer.set_evaluation(tt::Shard{*validation, *job.group}, step);
  trainer.add_all(setup);
  // Not part of the setup, which is made without LibTorch. The config may have added it, or switched it off.
  if (std::ranges::count(options.config.section("callbacks").keys(), "profile") == 0)
    trainer.add_callback(tt::Profile{});
  model->explain_padding(trainer, batches.dataset());
  trainer.add_all(extras);
  trainer.add_metadata({{"train_data_fingerprint", fmt::format("{:016x}", batches.dataset().fingerprint())}});
  // In a hook, so that signals are still caught, and the run is not called finished before its model is safe.
  trainer.on_train_end([&](tt::Context& ctx) {
    const bool is_interrupted = ctx.control.should_stop && ctx.control.killed;
    if (is_interrupted || ctx.group.rank() != 0) return;
    const ReplacedFiles replaced{model_dir, files_at_stake(model_dir, overwrites_its_run)};
    tt::save_safetensors(model->merged_weights(), model_dir);
    companions.write(model_dir);
    if (const auto kept = replaced.settle()) {
      ctx.warn(fmt::format("[finetune] the files that the new model has replaced are kept in '{}'",
                           printable(kept->string())));
    }
  });
  return trainer.train();
} catch (const tt::OutOfMemoryError&) {
  throw;  // The Trainer and the load timer explain their own.
} catch (...) {
  // As for data too large to load.
  if (const auto cause = tt::allocation_failure(std::current_exception())) {
    throw tt::OutOfMemoryError{"[finetune] out of memory outside training: " + *cause, 0, {}, {}, {}};
  }
  throw;
}

}  // namespace finetune
