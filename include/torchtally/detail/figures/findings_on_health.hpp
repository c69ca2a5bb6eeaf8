#pragma once

// The findings about the machine, the memory and the loss.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/figures/findings_on_time.hpp"

namespace torchtally::detail::findings {

inline void cpu_shortage(const TrainOutput& output, Findings& found) {
  const double throttled = output.metrics.number("cpu_throttled_percent_mean").value_or(0) / 100;
  if (throttled >= 0.2) {
    found.push_back(
        {"cpu_throttling", "The CPU quota is throttling the run",
         fmt::format("The container ran out of CPU time in {} of the scheduler's periods.", format_percent(throttled)),
         throttled * output.time.working(), "Raise the container's CPU limit, or use fewer threads and workers."});
  }
  const double threads = output.metrics.number("cpu_threads").value_or(0);
  if (const auto cores = output.metrics.number("cpu_cores"); cores && threads > std::ceil(*cores)) {
    found.push_back(
        {"too_many_threads", "There are more threads than cores",
         fmt::format("LibTorch has {} threads, and the process may use {:.3g} of the cores.", threads, *cores),
         std::nullopt, fmt::format("Set OMP_NUM_THREADS or torch::set_num_threads to {}.", std::ceil(*cores))});
  }
}

/// Calls visit(prefix), such as "gpu_0_", for each GPU that SystemSampler saw.
template <class Visitor>
void for_each_gpu(const Logs& summary, const Visitor& visit) {
  constexpr std::string_view suffix = "memory_gib_peak";
  for (const auto& entry : summary) {
    if (entry.key.starts_with("gpu_") && entry.key.ends_with(suffix))
      visit(entry.key.substr(0, entry.key.size() - suffix.size()));
  }
}

inline void throttled_gpus(const TrainOutput& output, Findings& found) {
  for_each_gpu(output.metrics, [&](const std::string& gpu) {
    const auto number = [&](const char* key) { return output.metrics.number(gpu + key); };
    const double share = number("throttled_mean").value_or(0);
    const double slower = 1 - number("clock_mhz_mean").value_or(0) / number("clock_mhz_peak").value_or(1);
    if (share < 0.2 || !is_at_least(slower, 0.1)) return;
    const auto heat = number("temperature_celsius_peak");
    found.push_back({"gpu_throttling", fmt::format("GPU {} is throttled", gpu.substr(4, gpu.size() - 5)),
                     fmt::format("Power or heat held its clock down for {} of the time{}.", format_percent(share),
                                 heat ? fmt::format(", at up to {} C", *heat) : ""),
                     std::min(share, slower) * output.time.step,
                     "Check its cooling and its power limit (nvidia-smi -q -d PERFORMANCE)."});
  });
}

inline void memory_trouble(const TrainOutput& output, Findings& found) {
  const Logs& logs = output.metrics;
  std::optional<double> gpu_limit;
  for_each_gpu(logs, [&](const std::string& gpu) {
    const double percent = logs.number(gpu + "memory_percent_peak").value_or(0);
    if (percent > 0)
      gpu_limit = std::max(gpu_limit, std::optional{logs.number(gpu + "memory_gib_peak").value_or(0) * 100 / percent});
  });
  const auto look = [&](const std::string& prefix, const char* name, std::optional<double> limit) {
    if (const auto growth = logs.number(prefix + "growth_gib")) {
      found.push_back(
          {"memory_growth", fmt::format("{} memory grows steadily", name),
           fmt::format("It grew by {} a step.", format_gib(*growth)), std::nullopt,
           "Look for a loss or an output that is kept with its graph; keep its item() or detach() instead."});
    }
    const double peak = logs.number(prefix + "peak_gib").value_or(0);
    // The pages of mapped files count in the peak alone, and address space that is not resident in the use alone.
    const double used = logs.number(prefix + "limit_used_gib").value_or(peak);
    if (!is_above(limit.value_or(0), 0) || !is_at_least(used, 0.9 * *limit)) return false;
    const std::string note =
        peak > 0 && used > 1.01 * peak
            ? fmt::format(" The limit is ulimit's, on address space; {} was resident.", format_gib(peak))
            : "";
    found.push_back({"memory_limit", fmt::format("{} memory is near its limit", name),
                     fmt::format("The peak was {} of {}.{}", format_gib(used), format_gib(*limit), note), std::nullopt,
                     "Use smaller micro-batches with more accumulation, or a lower precision."});
    return true;
  };
  look("gpu_memory_", "GPU", gpu_limit);
  const double used = logs.number("memory_percent_peak").value_or(0) / 100;
  if (look("cpu_memory_", "Host", logs.number("cpu_memory_limit_gib")) || used < 0.9) return;
  found.push_back({"memory_limit", "Host memory is near its limit",
                   fmt::format("Up to {} of it was in use, by all processes.", format_percent(used)), std::nullopt,
                   "Use fewer workers or smaller batches, or give the job more memory."});
}

inline double median_of(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

/// The level that a loss has jumped from, if the jump is far beyond the noise, and large beside the loss itself.
inline std::optional<double> level_before_spike(std::span<const double> before, double loss, double first) {
  const double highest = *std::max_element(before.begin(), before.end());
  if (loss <= highest) return std::nullopt;
  const double level = median_of({before.begin(), before.end()});
  std::vector<double> deviations;
  for (const double each : before) deviations.push_back(std::abs(each - level));
  const double least =
      std::max({12 * median_of(deviations), 3 * (highest - level), 0.3 * std::abs(level), 0.05 * std::abs(first)});
  return loss - level > least ? std::optional{level} : std::nullopt;
}

inline void unsteady_loss(const TrainOutput& output, Findings& found) {
  constexpr const char* advice =
      "Lower the learning rate or warm up longer, set max_grad_norm, and look at the data of those steps.";
  if (const double steps = output.metrics.number("nonfinite_steps").value_or(0); steps > 0) {
    const auto first = output.metrics.number("first_nonfinite_step");
    const std::string since = first ? fmt::format(", first at step {:.0f}", *first) : "";
    found.push_back({"nonfinite_loss", "The loss was not finite",
                     fmt::format("It was NaN or infinite in {} of {} steps{}.", steps, output.global_step, since),
                     std::nullopt, advice});
  }
  constexpr std::size_t fewest = 8;
  constexpr std::size_t most = 50;
  std::vector<double> losses;
  std::int64_t spikes = 0;
  std::string first;
  for (const Record& record : output.log_history) {
    const auto loss = record.kind == RecordKind::train ? record.logs.number("loss") : std::nullopt;
    if (!loss || !is_finite(*loss)) continue;
    const auto before = std::span<const double>{losses}.last(std::min(losses.size(), most));
    const auto level = before.size() >= fewest ? level_before_spike(before, *loss, losses.front()) : std::nullopt;
    if (level && spikes++ == 0) {
      first = fmt::format("At step {} it jumped from about {} to {}", format_whole(record.step), format_number(*level),
                          format_number(*loss));
    }
    losses.push_back(*loss);
  }
  if (spikes == 0) return;
  found.push_back({"loss_spikes", "The loss has spikes",
                   first + (spikes > 1 ? fmt::format(", the first of {} such jumps.", spikes) : "."), std::nullopt,
                   advice});
}

}  // namespace torchtally::detail::findings
