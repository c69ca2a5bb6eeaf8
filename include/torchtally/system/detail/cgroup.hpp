#pragma once

// What a control group says of its memory, and of the CPU time that it has used.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "torchtally/detail/support/control_group.hpp"
#include "torchtally/detail/support/kernel_text.hpp"

namespace torchtally::detail {

/// In bytes.
inline std::optional<double> memory_limit_at(const Cgroup& group, std::size_t level) {
  auto bytes = group.number(level, group.is_v2() ? "memory.max" : "memory.limit_in_bytes");
  if (!group.is_v2() && level + 1 == group.levels()) {  // v1 also tells of limits above what is mounted.
    if (auto above = kernel_text::field(group.read(level, "memory.stat"), "hierarchical_memory_limit")) bytes = above;
  }
  constexpr std::int64_t unlimited = std::int64_t{1} << 62;
  if (!bytes || *bytes <= 0 || *bytes >= unlimited) return std::nullopt;
  return static_cast<double>(*bytes);
}

inline std::optional<CgroupLimit> memory_limit(const Cgroup& group) {
  return tightest_limit(group, [&](std::size_t level) { return memory_limit_at(group, level); });
}

/// In bytes, without the caches that the kernel can drop. Reading a data set fills any limit with those, and a second
/// epoch makes them active. Shared memory and tmpfs cannot be dropped, and are on neither list of file pages.
inline std::optional<double> memory_in_use(const Cgroup& group, std::size_t level) {
  const auto charged = group.number(level, group.is_v2() ? "memory.current" : "memory.usage_in_bytes");
  if (!charged) return std::nullopt;
  const std::string stat = group.read(level, "memory.stat");
  const auto bytes = [&](const char* key) { return static_cast<double>(kernel_text::field(stat, key).value_or(0)); };
  const double reclaimable = group.is_v2() ? bytes("inactive_file") + bytes("active_file") + bytes("slab_reclaimable")
                                           : bytes("total_inactive_file") + bytes("total_active_file");
  return std::max(0.0, static_cast<double>(*charged) - reclaimable);
}

/// v1 counts CPU time in a controller of its own, whose groups need not be those that the quota is set on.
inline std::optional<double> cpu_seconds_used(const Cgroup& cpu, const Cgroup& cpuacct, std::size_t level) {
  if (!cpu.is_v2() && cpuacct.path() != cpu.path()) return std::nullopt;
  const auto used = cpu.is_v2() ? kernel_text::field(cpu.read(level, "cpu.stat"), "usage_usec")
                                : cpuacct.number(level, "cpuacct.usage");
  if (!used) return std::nullopt;
  return static_cast<double>(*used) / (cpu.is_v2() ? 1e6 : 1e9);
}

}  // namespace torchtally::detail
