#pragma once

#include <fmt/format.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "torchtally/config/config.hpp"
#include "torchtally/config/detail/access.hpp"
#include "torchtally/config/detail/values.hpp"
#include "torchtally/core/arguments.hpp"
#include "torchtally/detail/support/scheduler_options.hpp"
#include "torchtally/detail/support/words.hpp"

// From the keys of a config to the fields of TrainingArguments, in each spelling that transformers takes.
namespace torchtally::detail {

inline bool has_value(const Config& config, std::string_view key) { return !config.json(key).is_null(); }

/// A null leaves a number or a flag as it is.
template <class T>
void read_argument(const Config& config, std::string_view key, T& value) {
  if (!std::is_arithmetic_v<T> || has_value(config, key)) config.read(key, value);
}

inline void read_argument(const Config& config, std::string_view key, IntervalStrategy& strategy) {
  std::span<const std::string_view> names{interval_strategy_names};
  if (key != "save_strategy") names = names.first(static_cast<std::size_t>(IntervalStrategy::best));
  // Tools that rewrite YAML turn an unquoted no into false.
  if (flag_from(config.json(key)) == std::optional{false}) {
    strategy = IntervalStrategy::no;
  } else if (has_value(config, key)) {
    config.read_choice(key, strategy, names);
  }
}

inline void read_argument(const Config& config, std::string_view key, std::optional<IntervalStrategy>& strategy) {
  if (std::optional<std::string> word; config.read(key, word)) {
    strategy.reset();
    if (word) read_argument(config, key, strategy.emplace());
  }
}

inline void read_argument(const Config& config, std::string_view key, SchedulerType& type) {
  const std::string name = in_lower_case(without_blanks(config.get<std::string>(key, "")));
  if (name == "reduce_lr_on_plateau" || name == "greedy") {
    config.refuse(key, "no schedule follows a metric; set constant, and add callbacks.reduce_on_plateau");
  }
  if (name == "constant_with_warmup") {
    type = SchedulerType::constant;
  } else if (has_value(config, key)) {
    config.read_choice(key, type, scheduler_type_names);
  }
}

inline void read_argument(const Config& config, std::string_view key, NonFinitePolicy& policy) {
  if (has_value(config, key)) config.read_choice(key, policy, nonfinite_policy_names);
}

inline void read_argument(const Config& config, std::string_view key, ResumeFrom& resume) {
  if (const auto newest = flag_from(config.json(key))) {
    resume = *newest;
  } else if (std::filesystem::path checkpoint; config.read(key, checkpoint)) {
    resume = checkpoint;
  }
}

inline SchedulerOptions scheduler_options_from(const Config& section) {
  SchedulerOptions options;
  for_each_scheduler_option(options, [&](std::string_view key, auto& field) { section.read(key, field); });
  const auto read_other_name = [&](std::string_view key, std::string_view ours, std::optional<double>& field) {
    if (!has_value(section, key)) return;
    if (field) section.refuse(key, fmt::format("this is another name of {}; give only one of them", ours));
    section.read(key, field);
  };
  read_other_name("lr_end", "min_lr", options.min_lr);
  read_other_name("min_lr_ratio", "min_lr_rate", options.min_lr_rate);
  section.refuse_unknown_keys();
  return options;
}

/// `before` is the program's own schedule, whose options do not pass to another.
inline void read_scheduler_options(const Config& config, SchedulerType before, TrainingArguments& args) {
  constexpr std::string_view key = "lr_scheduler_kwargs";
  ConfigDocument& document = ConfigAccess::document(config);
  const KeyPath path = ConfigAccess::path(config, key);
  if (args.lr_scheduler_type != before) args.lr_scheduler_kwargs = {};
  const bool is_given = has_value(config, key);
  // transformers passes over the options of a constant rate. Those of a refused schedule cannot be judged.
  if (args.lr_scheduler_type == SchedulerType::constant && has_value(config, "lr_scheduler_type")) return;
  if (document.refusals.hides(ConfigAccess::path(config, "lr_scheduler_type"))) return;
  try {
    document.parse_in_place(path);
  } catch (const InputError&) {
    config.refuse(key, "expected keys with values, got text that is not valid JSON");
  }
  if (is_given) args.lr_scheduler_kwargs = scheduler_options_from(config.section(key));
  if (!document.refusals.touches(path)) return;
  args.lr_scheduler_type = SchedulerType::constant;  // So that the arguments after these are checked too.
  args.lr_scheduler_kwargs = {};
}

/// A count of steps, or a fraction of the run if it is between 0 and 1. Either replaces the program's other one.
/// `ratio_key` replaces both, unless it is 0 or null, as in a dump of transformers' arguments, or only `key` is
/// overridden.
template <class Count>
void read_steps(const Config& config, std::string_view key, Count& count, std::string_view ratio_key,
                std::optional<double>& ratio) {
  const ConfigTree value = config.json(key);
  const std::optional<double> number = real_from(value);
  const bool is_fraction = number > 0.0 && number < 1.0;
  if (!is_fraction && !value.is_null() && !whole_from<std::int64_t>(value)) {
    config.refuse(key, "expected a whole number, or a fraction of the run between 0 and 1, got " + shown_value(value));
  }
  if (!is_fraction) read_argument(config, key, count);

  const bool is_given = !value.is_null() || (config.contains(key) && !std::is_arithmetic_v<Count>);
  if (is_given) ratio.reset();
  config.read(ratio_key, ratio);
  if (is_given && (ratio.value_or(0) == 0 || ConfigAccess::overrides(config, key, ratio_key)))
    ratio = is_fraction ? number : std::nullopt;
}

}  // namespace torchtally::detail
