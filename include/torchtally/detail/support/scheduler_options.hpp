#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/core/arguments.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/non_finite.hpp"

// What each schedule takes, and what it needs to know of the run.
namespace torchtally::detail {

/// Calls visit(name, field) for each field.
template <class Options, class Visitor>
void for_each_scheduler_option(Options& options, const Visitor& visit) {
  visit("min_lr", options.min_lr);
  visit("min_lr_rate", options.min_lr_rate);
  visit("num_cycles", options.num_cycles);
  visit("power", options.power);
  visit("timescale", options.timescale);
  visit("warmup_lr_rate", options.warmup_lr_rate);
  visit("num_decay_steps", options.num_decay_steps);
  visit("num_stable_steps", options.num_stable_steps);
  visit("warmup_type", options.warmup_type);
  visit("decay_type", options.decay_type);
}

inline std::vector<std::string_view> options_of(SchedulerType type) {
  using enum SchedulerType;
  if (type == cosine || type == cosine_with_restarts) return {"num_cycles"};
  if (type == cosine_with_min_lr) return {"min_lr", "min_lr_rate", "num_cycles"};
  if (type == cosine_warmup_with_min_lr) return {"min_lr", "min_lr_rate", "num_cycles", "warmup_lr_rate"};
  if (type == polynomial) return {"min_lr", "min_lr_rate", "power"};
  if (type == inverse_sqrt) return {"timescale"};
  if (type != warmup_stable_decay) return {};
  return {"min_lr", "min_lr_rate", "num_cycles", "num_decay_steps", "num_stable_steps", "warmup_type", "decay_type"};
}

/// Whether the rates after the warm-up depend on the length of the run.
inline bool decays_to_the_end(const TrainingArguments& args) {
  const SchedulerType type = args.lr_scheduler_type;
  return type != SchedulerType::constant && type != SchedulerType::inverse_sqrt &&
         !args.lr_scheduler_kwargs.num_stable_steps;
}

/// Where the decay ends, if that is a learning rate and no fraction of the peak.
inline std::optional<double> final_rate(const TrainingArguments& args) {
  const SchedulerOptions& options = args.lr_scheduler_kwargs;
  if (args.lr_scheduler_type != SchedulerType::polynomial || options.min_lr_rate) return options.min_lr;
  return options.min_lr.value_or(1e-7);
}

inline void check_scheduler_values(const SchedulerOptions& options) {
  const auto expect = [](std::string_view name, auto value, const auto& holds, std::string_view wanted) {
    if (!value || (is_finite(static_cast<double>(*value)) && holds(*value))) return;
    fail("TrainingArguments", "lr_scheduler_kwargs needs a {} {}, got {}", name, wanted, *value);
  };
  const auto is_positive = [](auto value) { return value > 0; };
  const auto is_not_negative = [](auto value) { return value >= 0; };
  const auto is_a_fraction = [](double value) { return value >= 0 && value <= 1; };
  expect("min_lr", options.min_lr, is_not_negative, "of at least 0");
  expect("min_lr_rate", options.min_lr_rate, is_a_fraction, "from 0 to 1");
  expect("num_cycles", options.num_cycles, is_not_negative, "of at least 0");
  expect("power", options.power, is_not_negative, "of at least 0");
  expect("timescale", options.timescale, is_positive, "above 0");
  expect("warmup_lr_rate", options.warmup_lr_rate, is_a_fraction, "from 0 to 1");
  expect("num_decay_steps", options.num_decay_steps, is_not_negative, "of at least 0");
  expect("num_stable_steps", options.num_stable_steps, is_not_negative, "of at least 0");
  for (const auto& shape : {options.warmup_type, options.decay_type}) {
    if (!shape || shape == "linear" || shape == "cosine" || shape == "1-sqrt") continue;
    fail("TrainingArguments",
         R"(lr_scheduler_kwargs needs linear, cosine or 1-sqrt as warmup_type and decay_type, got "{}")",
         printable(*shape));
  }
}

inline void check_scheduler_options(SchedulerType type, const SchedulerOptions& options) {
  const std::vector<std::string_view> taken = options_of(type);
  for_each_scheduler_option(options, [&](std::string_view name, const auto& field) {
    if (!field || std::ranges::count(taken, name) > 0) return;
    fail("TrainingArguments", "lr_scheduler_kwargs has {}, but lr_scheduler_type {} takes {}", name, to_string(type),
         taken.empty() ? "no options" : fmt::format("only {}", fmt::join(taken, ", ")));
  });
  check_scheduler_values(options);
  if (options.min_lr && options.min_lr_rate) {
    fail("TrainingArguments", "lr_scheduler_kwargs has both min_lr and min_lr_rate; choose one");
  }
  const bool needs_an_end =
      type == SchedulerType::cosine_with_min_lr || type == SchedulerType::cosine_warmup_with_min_lr;
  if (needs_an_end && !options.min_lr && !options.min_lr_rate) {
    fail("TrainingArguments", "lr_scheduler_kwargs needs min_lr or min_lr_rate for {}", to_string(type));
  }
  if (type == SchedulerType::warmup_stable_decay && !options.num_decay_steps) {
    fail("TrainingArguments", "lr_scheduler_kwargs needs num_decay_steps for {}", to_string(type));
  }
}

}  // namespace torchtally::detail
