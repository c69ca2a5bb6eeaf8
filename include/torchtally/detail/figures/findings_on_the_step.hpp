#pragma once

// The findings that a profile gives evidence for.

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "torchtally/detail/figures/findings_on_time.hpp"
#include "torchtally/detail/figures/waterfall_words.hpp"

namespace torchtally::detail::findings {

using Pattern = StepProfile::Pattern;

/// A pattern's finding. In `evidence`, {0} is its time, {1} its operator and module, and {2} its calls a step.
struct PatternFinding {
  std::string_view pattern;
  std::string_view kind;
  /// Of the working time, that the fix must save.
  double least_share;
  std::string_view title;
  std::string_view evidence;
  std::string_view advice;
  /// For an operator of an Exported, where the other advice names what only C++ has.
  std::string_view advice_for_python{};
};

inline constexpr auto pattern_findings = std::to_array<PatternFinding>({
    {"copies", "slow_operator", 0.1, "Tensors are copied over and over", "Copies took {0}. The largest part is {1}.",
     "Remove the calls of clone(), contiguous() and to() that are not needed, and keep tensors in one layout and "
     "type."},
    {"unfused_attention", "unfused_attention", 0.05, "Attention is written out, and not fused",
     "Its products, and the passes over its scores, took {0}. The slowest pass is {1}.",
     "Call the fused kernel, at::scaled_dot_product_attention, with is_causal in place of a causal mask. On a CPU it "
     "is fused only without dropout.",
     "Call torch.nn.functional.scaled_dot_product_attention, as transformers does with attn_implementation=\"sdpa\", "
     "and export the model again. On a CPU it is fused only without dropout."},
    {"attention_fallback", "unfused_attention", 0.05, "scaled_dot_product_attention does not run fused",
     "It fell back to separate operators, which took {0}. The slowest pass is {1}.",
     "Give it tensors of four dimensions and one head size, and a mask that needs no gradient. On a CPU, set its "
     "dropout to 0."},
    {"tiny_operators", "framework_bound", 0.1, "A loop calls tiny operators",
     "Its {2} calls a step, with their backward pass, took {0}. The most frequent is {1}.",
     "Replace the loop with operators on whole tensors."},
    {"waiting_loop", "device_waits", 0.1, "A loop reads values from tensors one by one",
     "Its {2} calls a step took {0}. It calls {1}, and on an accelerator each such call waits for the device.",
     "Keep the values in tensors, without item(), or copy them to the host all at once."},
    {"unfused_adam", "slow_optimizer", 0.1, "The optimizer passes over the weights many times",
     "LibTorch's Adam took {0}, in {2} operators a step. The slowest is {1}.",
     "Use tt::AdamW, which makes one pass. It takes AdamW's options, and is Adam if weight_decay is 0."},
    {"page_faults", "page_faults", 0.1, "Each step faults its memory in again",
     "Page faults took {0}. The largest part is {1}.", "Call tt::keep_freed_memory() before training."},
    {"slow_operator", "slow_operator", 0.2, "One operator is far slower than the device allows",
     "{1}, and its other calls that are as slow, took {0}.",
     "Look at its shapes, type and layout in the profile, or compute the same with other operators."},
    {"code_between_operators", "framework_bound", 0.2, "Much of a step passes outside operators",
     "Long pauses between operators took {0}. The longest come before {1}.",
     "Look at the program's own code there. Move the preparing of data into the loader, and waiting out of the step."},
    {"overhead", "framework_bound", 0.25, "The operators are too small for the cost of calling them",
     "LibTorch's dispatcher and autograd took {0}, for {2} operators a step. The most frequent is {1}.",
     "Use larger batches, or fewer and larger operators."},
});

inline std::string operator_in_module(const std::string& name, const std::string& module) {
  return module.empty() ? name : name + " in " + module_in_words(module);
}

/// Null unless the run has a profile with that pattern.
inline const Pattern* find_pattern(const TrainOutput& output, std::string_view name) {
  if (!output.profile) return nullptr;
  const auto found = std::ranges::find(output.profile->patterns, name, &Pattern::name);
  return found != output.profile->patterns.end() ? &*found : nullptr;
}

/// A pattern's seconds are at the pace after the first step, so they are set against the working time at that pace.
inline double share_of_steps(double seconds, const TrainOutput& output) {
  const double first = output.metrics.number("first_step_time").value_or(0);
  const auto steps = static_cast<double>(output.global_step);
  const double working =
      steps > 1 && first > 0 ? (output.time.working() - first) * steps / (steps - 1) : output.time.working();
  return working > 0 ? std::min(seconds / working, 1.0) : 0;
}

inline std::string time_in_steps(double seconds, const TrainOutput& output) {
  return fmt::format("{}, {} of a step", format_duration(seconds), format_percent(share_of_steps(seconds, output)));
}

inline std::string_view advice_on(const Pattern& pattern, const PatternFinding& rule) {
  const bool is_from_python = !pattern.line.empty();
  if (rule.pattern == "slow_operator" && pattern.operator_name == "aten::bernoulli_") {
    return is_from_python ? "It draws the masks of dropout. Export the model without the dropout that it does not need."
                          : "It draws the masks of dropout. Use tt::dropout instead.";
  }
  return is_from_python && !rule.advice_for_python.empty() ? rule.advice_for_python : rule.advice;
}

inline void costly_patterns(const TrainOutput& output, Findings& found) {
  constexpr double least_gain = 0.002;  // Patterns leave the start of a run out, so this need not be long.
  for (const PatternFinding& rule : pattern_findings) {
    const Pattern* pattern = find_pattern(output, rule.pattern);
    if (pattern == nullptr || pattern->gain_seconds < least_gain) continue;
    if (!is_at_least(share_of_steps(pattern->gain_seconds, output), rule.least_share)) continue;
    const std::string evidence =
        fmt::format(fmt::runtime(rule.evidence), time_in_steps(pattern->seconds, output),
                    operator_in_module(pattern->operator_name, pattern->module), format_count(pattern->calls));
    found.push_back({std::string{rule.kind}, std::string{rule.title}, evidence + line_in_words(pattern->line),
                     pattern->gain_seconds, std::string{advice_on(*pattern, rule)}});
  }
}

/// Even one wait keeps the host from working ahead of the device, which costs more than can be measured at the wait.
inline void device_waits(const TrainOutput& output, Findings& found) {
  const Pattern* waits = find_pattern(output, "idle_after_waits");
  if (waits == nullptr || waits->calls < 0.5 || std::ranges::count(found, "device_waits", &Finding::kind) > 0) return;
  const bool is_costly = is_at_least(share_of_steps(waits->gain_seconds, output), 0.01);
  found.push_back({"device_waits", "The step waits for the device",
                   fmt::format("The host waits {} a step, most often for {}.{}",
                               waits->calls < 1.5 ? "once" : format_count(waits->calls) + " times",
                               operator_in_module(waits->operator_name, waits->module), line_in_words(waits->line)),
                   is_costly ? std::optional{waits->gain_seconds} : std::nullopt,
                   "Keep values on the device: log tensors without item(), and use torch::where in place of a mask as "
                   "an index."});
}

/// Comes last. It speaks only where a run is far from the peak and nothing else has given a reason.
inline void low_mfu(const TrainOutput& output, Findings& found) {
  constexpr double low = 0.05;
  const auto saves_time = [](const Finding& finding) { return finding.gain_seconds.has_value(); };
  if (!output.profile || output.profile->waterfall.size() < 2 || std::ranges::any_of(found, saves_time)) return;
  const StepProfile& profile = *output.profile;
  const StepProfile::Share& first = profile.waterfall.front();
  if (first.name != "products_at_peak" || first.share >= low || profile.operators.empty()) return;
  const auto largest = std::ranges::max_element(profile.waterfall, {}, &StepProfile::Share::share);
  const StepProfile::Operator& worst = profile.operators.front();
  const std::string title = fmt::format("The run uses {} of the device's peak", format_percent(first.share));
  if (largest->name == "other_work") {
    found.push_back({"low_mfu", title,
                     fmt::format("The largest loss is the named work between steps, with {} of the time. Its time "
                                 "counts in the MFU, but its FLOPs do not.",
                                 format_percent(largest->share)),
                     std::nullopt,
                     "Make that work faster, or do less of it for each step. The MFU of the steps alone is "
                     "train_step_mfu."});
    return;
  }
  std::string row = largest->name;
  std::ranges::replace(row, '_', ' ');
  found.push_back({"low_mfu", title,
                   fmt::format("The largest loss is {}, with {} of the time. The operator that loses most is {}.{}",
                               row, format_percent(largest->share), operator_in_module(worst.name, worst.module),
                               line_in_words(worst.line)),
                   std::nullopt,
                   "Start with that loss. Only large matrix products get near the peak, so try larger batches or wider "
                   "layers too."});
}

}  // namespace torchtally::detail::findings
