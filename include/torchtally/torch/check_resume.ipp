#pragma once

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "torchtally/detail/face/any_number.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/figures/summary_text.hpp"
#include "torchtally/detail/formats/checkpoint_names.hpp"
#include "torchtally/detail/support/arguments.hpp"
#include "torchtally/torch/check_resume.hpp"
#include "torchtally/torch/detail/checkpoint/trial_run.hpp"

namespace torchtally {
namespace detail::resume_check {

using Kind = TrialRun::Kind;

struct Found {
  Kind kind;
  ResumeDifference difference;
};

/// A prime, as lost state does not show at a step where it starts over anyway, such as the end of an epoch.
inline std::int64_t middle_of(std::int64_t steps) {
  const auto is_prime = [](std::int64_t number) {
    for (std::int64_t factor = 2; factor <= number / factor; ++factor) {
      if (number % factor == 0) return false;
    }
    return true;
  };
  for (std::int64_t step = (steps / 2) + 1; step < steps; ++step) {
    if (is_prime(step)) return step;
  }
  return steps / 2;
}

inline std::optional<double> distance_at_the_end(const std::string& name, const TrialRun& one, const TrialRun& other) {
  if (!one.last_tensors.contains(name) || !other.last_tensors.contains(name)) return std::nullopt;
  const at::Tensor& first = one.last_tensors.at(name);
  const at::Tensor& second = other.last_tensors.at(name);
  if (first.sizes() != second.sizes() || first.numel() == 0) return std::nullopt;
  const at::ScalarType wide = first.is_complex() || second.is_complex() ? at::kComplexDouble : at::kDouble;
  return (first.to(wide) - second.to(wide)).abs().max().item<double>();
}

/// Each thing once, at the first step where it differs. What only one run has differs too.
inline std::vector<Found> differences(const TrialRun& one, const TrialRun& other) {
  std::map<std::int64_t, TrialRun::Step> all = one.steps;
  for (const auto& [step, readings] : other.steps) all[step].insert(readings.begin(), readings.end());
  const auto reading_of = [](const TrialRun& run, std::int64_t step, const TrialRun::Key& key) {
    const bool is_there = run.steps.contains(step) && run.steps.at(step).contains(key);
    return is_there ? run.steps.at(step).at(key) : TrialRun::Reading{};
  };
  std::vector<Found> found;
  std::set<TrialRun::Key> named;
  for (const auto& [step, readings] : all) {
    for (const auto& [key, ignored] : readings) {
      const TrialRun::Reading first = reading_of(one, step, key);
      const TrialRun::Reading second = reading_of(other, step, key);
      if (first.exact == second.exact || !named.insert(key).second) continue;
      std::optional<double> amount;
      if (first.number && second.number) amount = std::abs(*first.number - *second.number);
      if (key.first == Kind::tensor) amount = distance_at_the_end(key.second, one, other);
      found.push_back({key.first, {key.second, step, amount}});
    }
  }
  return found;
}

inline std::string advice_for(const std::vector<Found>& found) {
  const Found& first = found.front();
  const auto in_that_step = [&](const auto& matches) {
    return std::ranges::any_of(found, [&](const Found& each) {
      return each.difference.step == first.difference.step && matches(each.kind, each.difference.name);
    });
  };
  if (in_that_step([](Kind kind, const auto&) { return kind == Kind::rate || kind == Kind::option; })) {
    return "The optimizer's options differ first. Give each scheduler to add_scheduler(), and whatever else changes "
           "the learning rate to add_state().";
  }
  if (in_that_step([](Kind kind, const auto&) { return kind == Kind::loss; })) {
    return "The loss differs though all that was saved is the same, so a step reads something that is not in the "
           "checkpoint. Give a tensor that is carried or trained to add_tensor(), another model to add_model(), and a "
           "counter or a generator of your own to add_state(). Make data and fixed weights from a seed.";
  }
  if (in_that_step([](Kind kind, const auto& name) { return kind == Kind::tensor && !name.starts_with("random."); })) {
    return "The same loss leads to other tensors, so an update uses something that is not in the checkpoint. Give "
           "each optimizer to add_optimizer(), each scheduler to add_scheduler(), and other tensors to add_tensor().";
  }
  return fmt::format(
      "'{}' depends on something that is not in the checkpoint. Give that to add_model(), add_tensor() or add_state(), "
      "or see that its load_state() restores all of it.",
      printable(first.difference.name));
}

/// Drops the keys of records that also differ between two equal resumes, such as the user's own timings. False if more
/// than those differ there, so that training itself does not repeat.
inline bool drop_noise(std::vector<Found>& found, const std::vector<Found>& noise) {
  if (std::ranges::any_of(noise, [](const Found& each) { return each.kind != Kind::record; })) return false;
  for (const Found& noisy : noise) {
    std::erase_if(found, [&](const Found& each) {
      return each.kind == Kind::record && each.difference.name == noisy.difference.name;
    });
  }
  return true;
}

inline TrainingArguments for_a_trial(TrainingArguments args) {
  args.max_steps = args.max_steps.value_or(20);
  if (args.max_steps < 2) fail("check_resume", "max_steps must be at least 2, got {}", args.max_steps.value_or(0));
  validate(args);
  apply_ratios(args, *args.max_steps);
  args.logging_steps_ratio.reset();
  args.save_steps_ratio.reset();
  if (args.save_strategy == IntervalStrategy::best && args.metric_for_best_model.empty())
    args.metric_for_best_model = "loss";
  args.logging_strategy = IntervalStrategy::steps;
  if (args.eval_strategy == IntervalStrategy::steps) args.eval_steps = args.eval_steps.value_or(args.logging_steps);
  args.logging_steps = 1;
  args.save_strategy = IntervalStrategy::steps;
  args.save_steps = 1;
  args.save_total_limit.reset();
  args.save_frozen_weights_once = false;
  args.resume_from_checkpoint = false;
  return args;
}

}  // namespace detail::resume_check

TORCHTALLY_INLINE ResumeCheck check_resume(const std::function<TrainOutput(const TrainingArguments&)>& train,
                                           TrainingArguments args) {
  namespace check = detail::resume_check;
  args = check::for_a_trial(std::move(args));
  const std::int64_t middle = check::middle_of(args.max_steps.value_or(0));
  const detail::TemporaryFolder folder;
  const auto trial_in = [&](const char* name) {
    args.output_dir = folder.path() / name;
    return detail::TrialRun{train, args, middle};
  };
  const detail::TrialRun unbroken = trial_in("unbroken");
  args.resume_from_checkpoint = detail::checkpoints::folder_for(args.output_dir, middle);
  if (unbroken.last_tensors.empty() || !std::filesystem::exists(args.resume_from_checkpoint.path)) {
    detail::fail("check_resume",
                 "the function must train past step {} with the arguments that it is given, on the calling thread, and "
                 "save whenever should_save() says so; it ended at step {}",
                 middle, unbroken.output.global_step);
  }

  ResumeCheck result{.resumed_step = middle};
  std::vector<check::Found> found;
  try {
    const detail::TrialRun resumed = trial_in("resumed");
    found = check::differences(unbroken, resumed);
    const bool repeats = found.empty() || check::drop_noise(found, check::differences(resumed, trial_in("again")));
    if (!found.empty()) result.advice = check::advice_for(found);
    if (!repeats) {
      result.advice +=
          " Even two resumes from one checkpoint differ, so look first for what is not seeded, for what the "
          "function does not build afresh, and for kernels or threads that are not deterministic.";
    }
  } catch (const InputError& refusal) {
    found = {{check::Kind::state, {"checkpoint", middle}}};
    result.advice = fmt::format("The resume is refused: {}", refusal.what());
  }
  for (check::Found& each : found) result.differences.push_back(std::move(each.difference));
  result.exact = found.empty();
  return result;
}

TORCHTALLY_INLINE std::string detail::to_display(const ResumeCheck& check) {
  if (check.exact) return fmt::format("A resume from step {} is exact.", check.resumed_step);
  constexpr std::size_t most = 8;
  std::string text = fmt::format("A resume from step {} is not exact.\n", check.resumed_step);
  for (std::size_t i = 0; i < std::min(most, check.differences.size()); ++i) {
    const auto& [name, step, amount] = check.differences[i];
    text += fmt::format("  {} differs from step {}{}\n", printable(name), step,
                        amount ? fmt::format(", by {:.3g}", AnyNumber{*amount}) : "");
  }
  if (check.differences.size() > most) text += fmt::format("  and {} more\n", check.differences.size() - most);
  text += wrapped(check.advice, "", "");
  text.pop_back();
  return text;
}

}  // namespace torchtally
