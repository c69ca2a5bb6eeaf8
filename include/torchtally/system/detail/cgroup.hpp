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

/// In bytes, without the page cache that the kernel would drop first. Reading a data set fills any limit with that.
inline std::optional<double> memory_in_use(const Cgroup& group, std::size_t level) {
  const auto charged = group.number(level, group.is_v2() ? "memory.current" : "memory.usage_in_bytes");
  const auto idle =
      kernel_text::field(group.read(level, "memory.stat"), group.is_v2() ? "inactive_file" : "total_inactive_file");
  if (!charged) return std::nullopt;
  return std::max(0.0, static_cast<double>(*charged) - static_cast<double>(idle.value_or(0)));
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
