#include "input/options.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <CLI/CLI.hpp>

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>
#include <vector>

#include "input/setup.hpp"
#include "input/text.hpp"
#include "torchtally/config/arguments.hpp"

namespace finetune {
namespace {

namespace tt = torchtally;

std::optional<Lora> read_lora(const tt::Config& config) {
  const auto given = config.json("lora");
  if (given.is_null() || given == false) return std::nullopt;
  Lora lora;
  if (given == true) return lora;
  const tt::Config section = config.section("lora");
  section.read("rank", lora.rank);
  section.read("alpha", lora.alpha);
  section.refuse_unknown_keys();
  if (lora.rank < 1) section.refuse("rank", fmt::format("expected at least 1, got {}", lora.rank));
  if (!std::isfinite(lora.alpha) || lora.alpha <= 0) {
    section.refuse("alpha", fmt::format("expected a finite number above 0, got {}", lora.alpha));
  }
  return lora;
}

/// Hugging Face's keys that the library leaves to the program, and that finetune has a way to serve.
void read_other_spellings(const tt::Config& config, Options& options) {
  const auto flag = [&](std::string_view key) { return config.get<std::optional<bool>>(key, {}).value_or(false); };
  for (const std::string_view key : {"use_cpu", "no_cuda"}) {
    if (!flag(key)) continue;
    if (options.device != "auto" && options.device != "cpu") config.refuse(key, "device names another; give only one");
    options.device = "cpu";
  }
  config.read("data_seed", options.data_seed);
  options.do_train = config.get<std::optional<bool>>("do_train", {}).value_or(true);
  options.do_eval = flag("do_eval");
  options.gradient_checkpointing = flag("gradient_checkpointing");
  // finetune saves on a signal and measures memory whatever these say.
  flag("enable_jit_checkpoint");
  flag("skip_memory_metrics");
}

Options read_options(const tt::Config& config) {
  Options options{.config = config};
  // A null stands for the default, as in a dump of Hugging Face's arguments.
  const auto read_number = [&]<class Number>(std::string_view key, Number& value) {
    value = config.get<std::optional<Number>>(key, {}).value_or(value);
  };
  options.training = tt::read_arguments(config, options.training);
  config.read("model_name_or_path", options.model_name_or_path);
  if (!options.model_name_or_path.empty()) config.read("model_name_or_path", options.model_name);
  config.read("from_scratch", options.from_scratch);
  options.lora = read_lora(config);
  config.read("train_file", options.train_file);
  config.read("validation_file", options.validation_file);
  config.read("block_size", options.block_size);
  config.read("text_as_bytes", options.text_as_bytes);
  read_number("per_device_train_batch_size", options.per_device_train_batch_size);
  config.read("max_tokens_per_batch", options.max_tokens_per_batch);
  read_number("per_device_eval_batch_size", options.per_device_eval_batch_size);
  config.read("shuffle", options.shuffle);
  read_number("learning_rate", options.learning_rate);
  read_number("weight_decay", options.weight_decay);
  read_number("adam_beta1", options.adam_beta1);
  read_number("adam_beta2", options.adam_beta2);
  read_number("adam_epsilon", options.adam_epsilon);
  read_number("ddp_timeout", options.ddp_timeout);
  config.read("device", options.device);
  options.device = in_lower_case(without_blanks(options.device));
  if (options.device.empty()) options.device = "auto";
  read_other_spellings(config, options);
  return options;
}

void check_ranges(const Options& options) {
  const auto expect = [&](std::string_view key, auto value, bool holds, std::string_view wanted) {
    if (!holds) options.config.refuse(key, fmt::format("expected {}, got {}", wanted, value));
  };
  const auto at_least = [&](std::string_view key, std::int64_t value, std::int64_t least) {
    expect(key, value, value >= least, fmt::format("at least {}", least));
  };
  const auto not_negative = [&](std::string_view key, double value) {
    expect(key, value, std::isfinite(value) && value >= 0, "a finite number of at least 0");
  };
  const auto fraction = [&](std::string_view key, double value) {
    expect(key, value, value >= 0 && value < 1, "a number from 0 to below 1");
  };
  at_least("per_device_train_batch_size", options.per_device_train_batch_size, 1);
  at_least("per_device_eval_batch_size", options.per_device_eval_batch_size, 1);
  if (options.max_tokens_per_batch) at_least("max_tokens_per_batch", *options.max_tokens_per_batch, 1);
  if (options.block_size) at_least("block_size", *options.block_size, 2);
  not_negative("learning_rate", options.learning_rate);
  not_negative("weight_decay", options.weight_decay);
  not_negative("adam_epsilon", options.adam_epsilon);
  expect("ddp_timeout", options.ddp_timeout, options.ddp_timeout > 0, "seconds above 0");
  fraction("adam_beta1", options.adam_beta1);
  fraction("adam_beta2", options.adam_beta2);
}

void check_min_lr(const Options& options) {
  if (options.learning_rate < options.training.lr_scheduler_kwargs.min_lr) {
    options.config.refuse("lr_scheduler_kwargs",
                          fmt::format("expected a min_lr of at most the learning_rate of {}", options.learning_rate));
  }
}

bool evaluates_regularly(const tt::TrainingArguments& args) {
  return args.eval_strategy ? *args.eval_strategy != tt::IntervalStrategy::no
                            : args.eval_steps || args.eval_steps_ratio;
}

void follow_do_eval(Options& options) {
  tt::TrainingArguments& args = options.training;
  if (!options.do_eval || options.validation_file.empty() || evaluates_regularly(args)) return;
  args.eval_strategy = tt::IntervalStrategy::steps;
  args.eval_steps = 1'000'000'000'000;  // Never due, and the Trainer evaluates its last step in any case.
  args.eval_steps_ratio.reset();
}

void check_required(const Options& options) {
  std::vector<std::pair<std::string_view, std::string_view>> missing;
  if (options.model_name_or_path.empty())
    missing.emplace_back("model_name_or_path", "a model is required, here or as --model");
  if (options.train_file.empty())
    missing.emplace_back("train_file", "a JSONL or text file is required, here or as --data");
  if (options.training.output_dir.empty())
    missing.emplace_back("output_dir", "a folder is required, here or as --output-dir");
  if ((options.training.eval_on_start || evaluates_regularly(options.training)) && options.validation_file.empty()) {
    missing.emplace_back("validation_file",
                         "a file is required, because eval_strategy, eval_steps or eval_on_start asks for evaluation");
  }
  if (missing.empty()) return;
  std::string problems{missing.front().second};
  for (std::size_t i = 1; i < missing.size(); ++i)
    problems += fmt::format("; {}: {}", missing[i].first, missing[i].second);
  options.config.refuse(missing.front().first, problems);
}

struct CommandLine {
  std::string model;
  std::string data;
  std::string output_dir;
  std::string config_file;
  std::vector<std::string> overrides;
};

std::string as_shell_word(std::string_view word) {
  constexpr std::string_view plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+,-./:=@_";
  if (word.find_first_not_of(plain) == std::string_view::npos) return std::string{word};
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? R"('\'')" : std::string{c};
  return printable(quoted + '\'');
}

std::string preparing_command(const Options& options, const CommandLine& line) {
  std::string command = "./run finetune";
  const auto add = [&](std::string_view flag, std::string_view value) {
    if (!value.empty()) command += fmt::format(" {} {}", flag, as_shell_word(value));
  };
  add("--model", options.model_name_or_path.string());
  add("--data", options.train_file.string());
  add("--output-dir", options.training.output_dir.string());
  add("--config", line.config_file);
  bool may_hold_secrets = false;
  for (const std::string& assignment : line.overrides) {
    if (without_blanks(assignment).starts_with("trackers")) {
      may_hold_secrets = true;
    } else {
      add("--set", assignment);
    }
  }
  return may_hold_secrets ? command + "  # and your --set for the trackers" : command;
}

}  // namespace

std::optional<Options> parse_command_line(int argc, const char* const* argv) {
  CommandLine line;
  CLI::App app{"Fine-tunes a Hugging Face GPT-2 folder, or a model that ./run finetune has prepared.", "finetune"};
  const auto add_path = [&](const char* flags, std::string& value, const char* type, const char* help) {
    app.add_option(flags, value, help)->type_name(type)->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  };
  add_path("--model", line.model, "FOLDER", "In place of the key model_name_or_path.");
  add_path("--data", line.data, "FILE", "In place of the key train_file.");
  add_path("--output-dir,--output_dir", line.output_dir, "DIR", "Where the metrics and the model go.");
  app.add_option("--config", line.config_file, "A JSON or YAML file. Paths in it are relative to it.")
      ->type_name("FILE");
  app.add_option("--set", line.overrides, "Overrides a key of the file. May be repeated.")->type_name("KEY=VALUE");
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app.help());
    return std::nullopt;
  } catch (const CLI::ExtrasError& error) {
    fail("finetune", "{}; give a key as --set key=value, or see --help", printable(error.what()));
  } catch (const CLI::ParseError& error) {
    fail("finetune", "{}; see --help", printable(error.what()));
  }
  if (line.config_file.empty() && line.model.empty() && line.overrides.empty()) {
    fail("finetune", "--config or --model is required; see --help");
  }

  const tt::Config config = line.config_file.empty()
                                ? tt::Config::from_json(nlohmann::ordered_json::object(), line.overrides)
                                : tt::Config::load(line.config_file, line.overrides);
  Options options;
  int attempts = 0;
  const bool has_learning_rate = config.contains("learning_rate");
  const bool has_report_to = std::ranges::count(config.keys(), "report_to") > 0;
  config.read_all([&] {
    ++attempts;
    options = read_options(config);
    if (!line.model.empty()) {
      options.model_name = line.model;
      options.model_name_or_path = line.model;
    }
    if (!line.data.empty()) options.train_file = line.data;
    if (!line.output_dir.empty()) options.training.output_dir = line.output_dir;
    check_ranges(options);
    // A learning_rate that was refused is gone from the config.
    if (has_learning_rate == config.contains("learning_rate")) check_min_lr(options);
    // A refusal that is on its way should tell of the callbacks and trackers too. Only this can judge report_to.
    if (attempts > 1 || has_report_to) make_setup(options, tt::ModelLoadTimer{});
    config.refuse_unknown_keys();
    check_required(options);
  });
  follow_do_eval(options);
  options.preparing_command = preparing_command(options, line);
  return options;
}

}  // namespace finetune
