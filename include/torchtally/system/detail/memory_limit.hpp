#pragma once

// Which limit on this process's memory applies. Each counts something else, so each comes with its own use.

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "torchtally/detail/support/kernel_text.hpp"
#include "torchtally/detail/support/os/kernel_files.hpp"
#include "torchtally/detail/support/units.hpp"
#include "torchtally/system/detail/host_limits.hpp"
#include "torchtally/system/detail/process_memory.hpp"

namespace torchtally::detail {

struct MemoryLimit {
  std::int64_t bytes = 0;
  /// The most that is known to have counted against it.
  std::int64_t used = 0;
  /// What it limits, for a message.
  std::string_view on;
};

/// What is known of a stretch of this process's life, in bytes.
struct MemoryHistory {
  /// The peak of resident memory, without the pages of mapped files.
  std::int64_t unreclaimable_peak = 0;
  /// The peak of the address space when the stretch began. It cannot be restarted, so only a higher one is the
  /// stretch's own. Absent: only the present size counts.
  std::optional<std::int64_t> earlier_address_peak{};
};

inline std::optional<std::int64_t> read_address_peak() {
  return kernel_text::kilobyte_field(platform::read_kernel_file("/proc/self/status").value_or(""), "VmPeak");
}

/// Of the container's or the host's memory, `ulimit -v` and `ulimit -d`, the one that leaves the least room. Absent if
/// none can be read. `root` is put before every path under /proc and /sys.
inline std::optional<MemoryLimit> tightest_memory_limit(const MemoryHistory& history, const std::string& root = "") {
  const auto text_of = [&](const char* path) { return platform::read_kernel_file((root + path).c_str()).value_or(""); };
  const std::string limits = text_of("/proc/self/limits");
  const std::string status = text_of("/proc/self/status");
  const auto size_of = [&](const char* key) { return kernel_text::kilobyte_field(status, key).value_or(0); };

  std::optional<MemoryLimit> tightest;
  const auto consider = [&](std::optional<std::int64_t> bytes, std::int64_t used, std::string_view on) {
    if (bytes && (!tightest || *bytes - used < tightest->bytes - tightest->used)) tightest = {*bytes, used, on};
  };
  consider(HostLimits::read(root).memory_bytes, history.unreclaimable_peak, "resident memory");
  const bool has_risen = history.earlier_address_peak && size_of("VmPeak") > *history.earlier_address_peak;
  consider(kernel_text::field(limits, "Max address space"),
           std::max(size_of(has_risen ? "VmPeak" : "VmSize"), history.unreclaimable_peak), "address space (ulimit -v)");
  consider(kernel_text::field(limits, "Max data size"),
           std::max(size_of("VmData"), history.unreclaimable_peak - size_of("RssShmem")), "data (ulimit -d)");
  return tightest;
}

/// For an error's message: "; resident 1.2 GiB, at most 1.5".
inline std::string resident_memory_clause(const ResidentMemory& memory) {
  return fmt::format("; resident {:.3g} GiB, at most {:.3g}", to_gib(memory.current_bytes), to_gib(memory.peak_bytes));
}

/// For an error's message: "; the limit is 2.00 GiB of address space (ulimit -v), with 1.20 GiB taken", or nothing.
inline std::string memory_limit_clause() {
  const ResidentMemory now = read_resident_memory().value_or(ResidentMemory{});
  const auto limit = tightest_memory_limit({.unreclaimable_peak = now.current_bytes - now.file_bytes});
  if (!limit) return "";
  return fmt::format("; the limit is {} of {}, with {} taken", format_bytes(static_cast<double>(limit->bytes)),
                     limit->on, format_bytes(static_cast<double>(limit->used)));
}

}  // namespace torchtally::detail
