#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "torchtally/detail/support/cpus.hpp"
#include "torchtally/detail/support/kernel_text.hpp"
#include "torchtally/detail/support/os/kernel_files.hpp"
#include "torchtally/detail/support/os/process.hpp"
#include "torchtally/system/detail/cgroup.hpp"

namespace torchtally::detail {

/// The container's limits, or the host's where they are tighter.
struct HostLimits {
  std::optional<std::int64_t> memory_bytes{};
  std::optional<double> cores{};

  /// `root` is put before every path under /proc and /sys.
  static HostLimits read(const std::string& root) {
    const std::string meminfo = platform::read_kernel_file((root + "/proc/meminfo").c_str()).value_or("");
    HostLimits limits{kernel_text::kilobyte_field(meminfo, "MemTotal")};
    if (const auto limit = memory_limit(Cgroup{root, "memory"})) {
      const auto bytes = static_cast<std::int64_t>(limit->amount);
      limits.memory_bytes = std::min(limits.memory_bytes.value_or(bytes), bytes);
    }
    if (const auto cores = platform::allowed_cores().size(); cores > 0 && !openmp_binds_threads())
      limits.cores = static_cast<double>(cores);
    if (const auto quota = cpu_limit(Cgroup{root, "cpu"}))
      limits.cores = std::min(limits.cores.value_or(quota->amount), quota->amount);
    return limits;
  }
};

/// As they were when first asked for.
inline const HostLimits& host_limits() {
  static const HostLimits limits = HostLimits::read("");
  return limits;
}

}  // namespace torchtally::detail
