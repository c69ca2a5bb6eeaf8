#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "torchtally/config/arguments.hpp"
#include "torchtally/config/detail/access.hpp"
#include "torchtally/config/detail/argument_values.hpp"
#include "torchtally/config/detail/hints.hpp"
#include "torchtally/config/detail/hugging_face_keys.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/support/arguments.hpp"

namespace torchtally {
namespace detail {

/// Some versions of transformers write both names, with one value or with a null.
inline void read_former_eval_strategy(const Config& config, TrainingArguments& args) {
  constexpr std::string_view former = "evaluation_strategy";
  constexpr std::string_view present = "eval_strategy";
  if (!config.contains(former) || ConfigAccess::overrides(config, present, former)) return;
  if (config.contains(present) && !ConfigAccess::overrides(config, former, present)) {
    if (!has_value(config, former)) return;
    if (has_value(config, present) && config.json(former) != config.json(present))
      config.refuse(former, "this is a former name of eval_strategy; give only one of them");
  }
  read_argument(config, former, args.eval_strategy);
}

/// As for Hugging Face's other keys, "none" and whatever is empty ask for nothing.
inline void read_tf32(const Config& config, TrainingArguments& args) {
  const ConfigTree value = config.json("tf32");
  if (value.is_null() || flag_from(value) || !is_off(value)) config.read("tf32", args.tf32);
}

inline void read_fields(const Config& config, TrainingArguments& args) {
  const SchedulerType programs_schedule = args.lr_scheduler_type;
  read_steps(config, "warmup_steps", args.warmup_steps, "warmup_ratio", args.warmup_ratio);
  read_steps(config, "logging_steps", args.logging_steps, "logging_steps_ratio", args.logging_steps_ratio);
  read_steps(config, "eval_steps", args.eval_steps, "eval_steps_ratio", args.eval_steps_ratio);
  read_steps(config, "save_steps", args.save_steps, "save_steps_ratio", args.save_steps_ratio);
  constexpr auto read_apart = std::to_array<std::string_view>(
      {"warmup_steps", "warmup_ratio", "logging_steps", "logging_steps_ratio", "eval_steps", "eval_steps_ratio",
       "save_steps", "save_steps_ratio", "max_grad_norm", "tf32"});
  for_each_argument(args, [&]<class Field>(std::string_view key, Field& field) {
    if constexpr (!std::is_same_v<Field, SchedulerOptions>) {
      if (std::ranges::count(read_apart, key) == 0) read_argument(config, key, field);
    }
  });
  read_former_eval_strategy(config, args);
  read_tf32(config, args);
  args.max_grad_norm = config.get("max_grad_norm", std::optional{args.max_grad_norm}).value_or(0);
  read_scheduler_options(config, programs_schedule, args);
}

/// transformers takes 0 or -1 for "no limit" and for "no interval".
inline void drop_placeholders(TrainingArguments& args) {
  if (args.max_steps == -1) args.max_steps.reset();
  if (args.save_total_limit.value_or(1) <= 0) args.save_total_limit.reset();
  if (args.eval_steps == 0 || (args.eval_steps == -1 && args.eval_strategy != IntervalStrategy::steps)) {
    args.eval_steps.reset();
  }
  if (args.save_steps == 0 || args.save_steps == -1) {
    args.save_steps.reset();
    constexpr std::int64_t never = 1'000'000'000'000;  // The Trainer saves its last step in any case.
    if (args.save_strategy == IntervalStrategy::steps) args.save_steps = args.max_steps.value_or(never);
  }
  const bool uses_logging_steps =
      args.logging_strategy == IntervalStrategy::steps ||
      (args.eval_strategy == IntervalStrategy::steps && !args.eval_steps && !args.eval_steps_ratio);
  if (args.logging_steps <= 0 && !uses_logging_steps) args.logging_steps = TrainingArguments{}.logging_steps;
}

inline void validate_by_key(const Config& config, const TrainingArguments& args) {
  try {
    validate(args);
  } catch (const InputError& error) {
    const std::string_view message = error.what();
    const std::string_view problem = message.substr(message.find(' ') + 1);
    const std::size_t end_of_key = problem.find(' ');
    const std::string_view rest = problem.substr(end_of_key + 1);
    config.refuse(problem.substr(0, end_of_key), rest.starts_with("and ") ? problem : rest);
  }
}

/// For a message that is on its way before the program has read its own keys: only what is likely to be wrong.
inline void refuse_likely_mistakes(const Config& config) {
  const std::string proviso = "unless the program reads this key itself: ";
  for (const std::string& key : config.keys()) {
    const ConfigTree* const value = ConfigAccess::unread(config, key);
    if (value == nullptr || std::ranges::count(keys_of_the_program, key, &LimitedKey::name) > 0) continue;
    if (const auto problem = unmet_request(key, *value)) config.refuse(key, proviso + *problem);
    if (std::ranges::count(hugging_face_keys(), key) > 0) continue;
    const std::string meant = misspelt_key(key, ConfigAccess::known_keys(config));
    if (!meant.empty()) config.refuse(key, proviso + unknown_key_near({meant}));
  }
}

}  // namespace detail

TORCHTALLY_INLINE TrainingArguments read_arguments(const Config& config, TrainingArguments args) {
  detail::ConfigAccess::expect_arguments(config);
  const detail::Refusals& refusals = detail::ConfigAccess::document(config).refusals;
  const bool throws_by_itself = !refusals.is_gathering;
  const TrainingArguments defaults = args;
  config.read_all([&] {
    args = defaults;
    detail::read_fields(config, args);
    detail::drop_placeholders(args);
    detail::validate_by_key(config, args);
    if (throws_by_itself && !refusals.empty()) detail::refuse_likely_mistakes(config);
  });
  if (args.max_steps) detail::apply_ratios(args, *args.max_steps);
  return args;
}

}  // namespace torchtally
