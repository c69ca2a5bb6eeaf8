#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "torchtally/config/arguments.hpp"
#include "torchtally/config/detail/values.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/support/arguments.hpp"
#include "torchtally/detail/support/words.hpp"

namespace torchtally {
namespace detail {

template <class T>
void read_argument(const Config& config, std::string_view key, T& value) {
  config.read(key, value);
}

inline void read_argument(const Config& config, std::string_view key, IntervalStrategy& strategy) {
  // Tools that rewrite YAML turn an unquoted no into false.
  if (flag_from(config.json(key)) == std::optional{false}) {
    strategy = IntervalStrategy::no;
  } else {
    config.read_choice(key, strategy, interval_strategy_names);
  }
}

inline void read_argument(const Config& config, std::string_view key, std::optional<IntervalStrategy>& strategy) {
  if (std::optional<std::string> word; config.read(key, word)) {
    strategy.reset();
    if (word) read_argument(config, key, strategy.emplace());
  }
}

inline void read_argument(const Config& config, std::string_view key, SchedulerType& type) {
  if (in_lower_case(without_blanks(config.get<std::string>(key, ""))) == "constant_with_warmup") {
    type = SchedulerType::constant;
  } else {
    config.read_choice(key, type, scheduler_type_names);
  }
}

inline void read_argument(const Config& config, std::string_view key, NonFinitePolicy& policy) {
  config.read_choice(key, policy, nonfinite_policy_names);
}

inline void read_argument(const Config& config, std::string_view key, ResumeFrom& resume) {
  if (const auto newest = flag_from(config.json(key))) {
    resume = *newest;
  } else if (std::filesystem::path checkpoint; config.read(key, checkpoint)) {
    resume = checkpoint;
  }
}

}  // namespace detail

TORCHTALLY_INLINE TrainingArguments read_arguments(const Config& config, TrainingArguments args) {
  // Hugging Face's spellings: a former name, null for no clipping, and -1 for no limit.
  if (!config.json("evaluation_strategy").is_null() && !config.json("eval_strategy").is_null()) {
    config.refuse("evaluation_strategy", "this is a former name of eval_strategy; give only one of them");
  }
  detail::read_argument(config, "evaluation_strategy", args.eval_strategy);
  detail::for_each_argument(args, [&](std::string_view key, auto& field) {
    if (key != "max_grad_norm") detail::read_argument(config, key, field);
  });
  args.max_grad_norm = config.get("max_grad_norm", std::optional{args.max_grad_norm}).value_or(0);
  if (args.max_steps == -1) args.max_steps.reset();

  config.checked([&] { validate(args); });
  return args;
}

}  // namespace torchtally
