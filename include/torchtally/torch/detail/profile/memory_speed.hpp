#pragma once

// Measures how fast a device's memory is, without the random generator.

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "torchtally/core/device.hpp"
#include "torchtally/detail/profile/fitted_step.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/os/pages.hpp"

namespace torchtally::detail::profile {

template <class Work>
double seconds_of(const Work& work) {
  const double start = steady_seconds();
  work();
  return steady_seconds() - start;
}

/// The bytes a second of `sum += term`.
inline std::optional<double> adding_rate(Device& device, const at::Tensor& sum, const at::Tensor& term, int repeats) {
  RecentMedian seconds;
  for (int round = 0; round < 3; ++round) {
    device.synchronize();
    seconds.add(seconds_of([&] {
      for (int repeat = 0; repeat < repeats; ++repeat) sum.add_(term);
      device.synchronize();
    }));
  }
  const double taken = seconds.value().value_or(0);
  return taken > 0 ? std::optional{3 * repeats * static_cast<double>(sum.nbytes()) / taken} : std::nullopt;
}

/// The tensors are larger than the caches of single cores. A cache that all cores share may hold them, as it may hold
/// a model's.
inline Roofline measure_host_memory(Device& device) {
  constexpr int parts = 8;
  const std::int64_t elements = std::int64_t{std::clamp(at::get_num_threads(), 2, 16)} << 20U;
  std::optional<platform::FreshPages> pages{std::in_place, static_cast<std::size_t>(elements) * 2 * sizeof(float)};
  const at::Tensor all = at::from_blob(pages->data(), {2 * elements}, at::kFloat);
  RecentMedian touch;
  double faults = 0;
  for (const at::Tensor& part : all.chunk(parts)) {
    const std::int64_t before = platform::page_faults();
    const double fresh = seconds_of([&] { part.fill_(1); });
    const auto own = static_cast<double>(platform::page_faults() - before);
    const double used = seconds_of([&] { part.fill_(1); });
    if (own > 0) touch.add(std::max(0.0, fresh - used) / own);
    faults += own;
  }
  Roofline roofline{.bytes_per_second = adding_rate(device, all.slice(0, 0, elements), all.slice(0, elements), 1)};
  const double release = seconds_of([&] { pages.reset(); });
  if (const auto each = touch.value()) roofline.page_fault = {*each, release / faults};
  return roofline;
}

inline Roofline measure_device_memory(Device& device, c10::Device place) {
  constexpr std::int64_t elements = std::int64_t{16} << 20U;  // 128 MiB for the two, which is beyond any cache.
  const at::Tensor sum = at::ones({elements}, at::TensorOptions{place}.dtype(at::kFloat));
  return {.bytes_per_second = adding_rate(device, sum, at::ones_like(sum), 8)};
}

/// Once for each device and number of threads. The FLOP/s are left out.
inline Roofline memory_speed(Device& device, c10::Device place) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, int>, Roofline> known;
  const std::scoped_lock lock{mutex};
  const std::pair key{place.str(), device.threads().value_or(0)};
  if (const auto found = known.find(key); found != known.end()) return found->second;
  const at::NoGradGuard no_grad;
  return known[key] = place.is_cpu() ? measure_host_memory(device) : measure_device_memory(device, place);
}

}  // namespace torchtally::detail::profile
