#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "torchtally/detail/support/kernel_text.hpp"
#include "torchtally/detail/support/os/kernel_files.hpp"
#include "torchtally/system/detail/cgroup.hpp"

namespace torchtally::detail {

/// What this process may still allocate without swapping: the least that the host, any cgroup above the process, and
/// `ulimit -v` and `-d` leave. Absent if none of them can be read. `root` is put before every path under /proc and
/// /sys.
inline std::optional<std::int64_t> available_memory_bytes(const std::string& root = "") {
  const auto text_of = [&](const char* path) { return platform::read_kernel_file((root + path).c_str()).value_or(""); };
  std::optional<std::int64_t> least = kernel_text::kilobyte_field(text_of("/proc/meminfo"), "MemAvailable");
  const auto bound_by = [&](std::optional<std::int64_t> limit, std::optional<std::int64_t> used) {
    if (!limit) return;
    const std::int64_t room = std::max<std::int64_t>(*limit - used.value_or(0), 0);
    least = std::min(least.value_or(room), room);
  };

  const std::string status = text_of("/proc/self/status");
  const Cgroup group{root, "memory"};
  for (std::size_t level = 0; level < group.levels(); ++level) {
    const auto limit = memory_limit_at(group, level);
    if (!limit) continue;
    const auto used = memory_in_use(group, level);
    bound_by(static_cast<std::int64_t>(*limit),
             used ? static_cast<std::int64_t>(*used) : kernel_text::kilobyte_field(status, "VmRSS"));
  }
  const std::string limits = text_of("/proc/self/limits");
  bound_by(kernel_text::field(limits, "Max address space"), kernel_text::kilobyte_field(status, "VmSize"));
  bound_by(kernel_text::field(limits, "Max data size"), kernel_text::kilobyte_field(status, "VmData"));
  return least;
}

}  // namespace torchtally::detail
