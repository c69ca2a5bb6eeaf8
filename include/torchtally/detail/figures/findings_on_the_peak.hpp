#pragma once

// The findings about what keeps a run from its device's peak, whatever the model.

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

#include "torchtally/detail/figures/findings_on_the_step.hpp"
#include "torchtally/detail/figures/findings_on_time.hpp"

namespace torchtally::detail::findings {

/// After a resume, train_runtime also holds the steps of earlier attempts.
inline double runtime_of_this_attempt(const TrainOutput& output) {
  const std::optional<double> steady = output.metrics.number("steady_steps");
  if (!steady) return output.train_runtime;
  const double steps = *steady + output.metrics.number("settling_steps").value_or(0);
  return output.train_runtime * std::min(1.0, steps / static_cast<double>(output.global_step));
}

inline void cpu_contention(const TrainOutput& output, Findings& found) {
  const double share = output.metrics.number("cpu_contention").value_or(0);
  const double gain = share * runtime_of_this_attempt(output);
  if (!is_worth_it(gain, output)) return;
  found.push_back({"cpu_contention", "Other programs take the run's CPU time",
                   fmt::format("{} of the CPU time that the run wanted went to other processes or virtual machines.",
                               format_percent(share)),
                   gain,
                   "Stop the other work, or give the run cores of its own. Ranks on one machine need a share each."});
}

inline constexpr std::string_view fp64_advice = "Convert the model and its inputs to torch::kFloat.";

/// What the products would save in fp32 if they ran at the peak. Slower products save more.
inline std::optional<double> gain_of_fp32(const TrainOutput& output) {
  const double peak = output.metrics.number("peak_flops").value_or(0);
  const double in_fp32 = output.metrics.number("peak_flops_fp32").value_or(0);
  if (peak <= 0 || in_fp32 <= peak) return std::nullopt;
  const double flops =
      output.metrics.number("total_flops").value_or(0) / output.metrics.number("device_count").value_or(1);
  const double gain = std::min(flops / peak, model_seconds(output)) * (1 - (peak / in_fp32));
  return is_worth_it(gain, output) ? std::optional{gain} : std::nullopt;
}

/// A profile knows of all operators in fp64, and not only of the products.
inline bool fp64_by_the_profile(const TrainOutput& output, Findings& found) {
  const Pattern* wide = find_pattern(output, "fp64");
  if (wide == nullptr || !is_at_least(share_of_steps(wide->gain_seconds, output), 0.1)) return false;
  found.push_back({"slow_precision", "The model runs in fp64",
                   fmt::format("Operators in fp64 took {}. The slowest is {}.{} Training seldom needs more than fp32.",
                               time_in_steps(wide->seconds, output),
                               operator_in_module(wide->operator_name, wide->module), line_in_words(wide->line)),
                   std::max(wide->gain_seconds, gain_of_fp32(output).value_or(0)), std::string{fp64_advice}});
  return true;
}

inline void slow_precision(const TrainOutput& output, Findings& found) {
  if (fp64_by_the_profile(output, found)) return;
  const std::optional<std::string> precision = output.metrics.text("slow_precision");
  if (!precision) return;
  const std::optional<double> rate = output.metrics.number("flops_per_second");
  const std::string evidence =
      fmt::format("Products ran in {}{}", *precision, rate ? ", at " + format_flop_rate(*rate) : "");
  if (*precision == "fp64") {
    found.push_back({"slow_precision", "The model runs in fp64", evidence + ". Training seldom needs more than fp32.",
                     gain_of_fp32(output), std::string{fp64_advice}});
    return;
  }
  // How much slower than fp32 depends on LibTorch's stand-in for the unit, so no gain can be told.
  found.push_back({"slow_precision", fmt::format("The model runs in {} on a device that is slow in it", *precision),
                   evidence + ". The device has no faster unit for that than for fp32, or the unit is switched off.",
                   std::nullopt,
                   "Train in fp32 on this device: turn mixed precision off, and keep the weights in fp32."});
}

}  // namespace torchtally::detail::findings
