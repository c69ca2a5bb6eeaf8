#include "input/setup.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "torchtally/core.hpp"

namespace finetune {
namespace {

namespace tt = torchtally;

/// Trackers get the TrainingArguments by themselves, and these as metadata.
nlohmann::json own_settings(const Options& options) {
  nlohmann::json settings{{"model_name_or_path", options.model_name_or_path.string()},
                          {"from_scratch", options.from_scratch},
                          {"train_file", options.train_file.string()},
                          {"per_device_train_batch_size", options.per_device_train_batch_size},
                          {"shuffle", options.shuffle},
                          {"learning_rate", options.learning_rate},
                          {"weight_decay", options.weight_decay},
                          {"adam_beta1", options.adam_beta1},
                          {"adam_beta2", options.adam_beta2},
                          {"adam_epsilon", options.adam_epsilon}};
  if (!options.validation_file.empty()) settings["validation_file"] = options.validation_file.string();
  if (options.data_seed) settings["data_seed"] = *options.data_seed;
  if (options.block_size) settings["block_size"] = *options.block_size;
  if (options.max_tokens_per_batch) settings["max_tokens_per_batch"] = *options.max_tokens_per_batch;
  if (options.gradient_checkpointing) settings["gradient_checkpointing"] = true;
  if (options.lora) settings["lora"] = {{"rank", options.lora->rank}, {"alpha", options.lora->alpha}};
  return settings;
}

}  // namespace

tt::RunSetup make_setup(const Options& options, const tt::ModelLoadTimer& load) {
  tt::RunSetup setup;
  setup.add_callback(load);
  setup.add_callback(tt::Mfu{});
  setup.add_callback(tt::CpuMemory{});
  setup.add_callback(tt::GpuMemory{});
  setup.add_callback(tt::StopOnSignal{});
  setup.add_metadata(own_settings(options));
  const tt::TrainingArguments& args = options.training;
  const auto warn = [&](const char* text) { setup.on_train_begin([text](tt::Context& ctx) { ctx.warn(text); }); };
  if (!options.validation_file.empty() && !args.eval_strategy && !args.eval_steps && !args.eval_steps_ratio)
    warn("[finetune] validation_file has no schedule: set eval_strategy to epoch or steps, or set eval_steps");
  if (options.do_eval && options.validation_file.empty())
    warn("[finetune] do_eval has no effect, as there is no validation_file");
  if (!options.do_train) warn("[finetune] do_train is false, but finetune always trains");
  tt::configure(setup, options.config);
  // The config may have added these two, or switched them off.
  const tt::Config named = options.config.section("callbacks");
  const auto is_named = [&](const char* name) { return std::ranges::count(named.keys(), name) > 0; };
  if (!is_named("progress")) setup.add_callback(tt::ProgressBar{});
  if (!is_named("report")) setup.add_callback(tt::HtmlReport{});
  return setup;
}

}  // namespace finetune
