#pragma once

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "torchtally/callbacks/load_cost.hpp"
#include "torchtally/detail/support/kernel_text.hpp"
#include "torchtally/detail/support/os/kernel_files.hpp"
#include "torchtally/detail/time/load_trace.hpp"

namespace torchtally::detail {

struct MeasuredLoad {
  double seconds = 0;
  std::optional<std::int64_t> bytes{};
  /// The part of `seconds` that is known not to grow with the size.
  double fixed_seconds = 0;
};

/// The least-squares line. Absent where the sizes are too close for it to be more than noise.
inline std::optional<LoadCost> fit_line(std::span<const TensorLoad> loads) {
  if (loads.empty()) return std::nullopt;
  const auto [smallest, largest] = std::ranges::minmax(loads, {}, &TensorLoad::bytes);
  if (largest.bytes == 0 || 2 * largest.bytes < 3 * smallest.bytes) return std::nullopt;
  double mean_bytes = 0;
  double mean_seconds = 0;
  for (const TensorLoad& load : loads) {
    mean_bytes += static_cast<double>(load.bytes) / static_cast<double>(loads.size());
    mean_seconds += load.seconds / static_cast<double>(loads.size());
  }
  double covariance = 0;
  double variance = 0;
  for (const TensorLoad& load : loads) {
    const double distance = static_cast<double>(load.bytes) - mean_bytes;
    covariance += distance * (load.seconds - mean_seconds);
    variance += distance * distance;
  }
  const double slope = covariance / variance;
  return LoadCost{.fixed_seconds = mean_seconds - (slope * mean_bytes), .seconds_per_byte = slope};
}

/// A clock that stands still while the loader sleeps: processor time, and this thread's time in the queue for a core.
inline double busy_seconds() {
  const std::string schedule = platform::read_kernel_file("/proc/thread-self/schedstat").value_or("");
  const auto fields = kernel_text::split(schedule, ' ');
  const std::int64_t queued_nanoseconds = fields.size() > 1 ? kernel_text::leading_number(fields[1]).value_or(0) : 0;
  return (static_cast<double>(std::clock()) / CLOCKS_PER_SEC) + (static_cast<double>(queued_nanoseconds) * 1e-9);
}

/// What these tensors cost together however small they are.
inline double cost_of_being_apart(std::span<const TensorLoad> tensors) {
  if (tensors.empty()) return 0;
  const double quickest = std::ranges::min(tensors, {}, &TensorLoad::seconds).seconds;
  const double per_tensor = std::clamp(fit_line(tensors).value_or(LoadCost{}).fixed_seconds, 0.0, quickest);
  return per_tensor * static_cast<double>(tensors.size());
}

/// The fixed part of one load, from its timings per tensor: what every tensor costs however small it is, and what the
/// loader spent waiting outside its reads. What it spent computing there is mostly making weights, and grows with them.
inline double fixed_part(double seconds, double busy, std::span<const TensorLoad> tensors) {
  if (tensors.empty()) return 0;
  double reading = 0;
  for (const TensorLoad& tensor : tensors) reading += tensor.seconds;
  const double waiting = std::max(0.0, seconds - std::max(reading, busy));
  return std::min(seconds, waiting + cost_of_being_apart(tensors));
}

/// Absent until a load of a known size above zero has been measured.
inline std::optional<LoadCost> estimate_cost(std::span<const MeasuredLoad> loads) {
  std::vector<TensorLoad> sized;
  double bytes = 0;
  double seconds = 0;
  double fixed_seconds = 0;
  for (const MeasuredLoad& load : loads) {
    if (!load.bytes) continue;
    sized.push_back({.bytes = *load.bytes, .seconds = load.seconds});
    bytes += static_cast<double>(*load.bytes);
    seconds += load.seconds;
    fixed_seconds += load.fixed_seconds;
  }
  if (bytes == 0) return std::nullopt;
  if (const auto line = fit_line(sized); line && line->fixed_seconds >= 0 && line->seconds_per_byte > 0) return line;
  return LoadCost{.fixed_seconds = fixed_seconds / static_cast<double>(sized.size()),
                  .seconds_per_byte = (seconds - fixed_seconds) / bytes};
}

}  // namespace torchtally::detail
