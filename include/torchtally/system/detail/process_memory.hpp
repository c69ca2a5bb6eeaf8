#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "torchtally/detail/support/kernel_text.hpp"
#include "torchtally/detail/support/os/kernel_files.hpp"
#include "torchtally/detail/support/os/process.hpp"

namespace torchtally::detail {

struct ResidentMemory {
  std::int64_t current_bytes = 0;
  std::int64_t peak_bytes = 0;  ///< Since the last reset_resident_peak() that succeeded, or else since the start.
};

inline std::optional<ResidentMemory> read_resident_memory() {
  const auto status = platform::read_kernel_file("/proc/self/status");
  if (!status) return std::nullopt;
  const auto current = kernel_text::kilobyte_field(*status, "VmRSS");
  auto peak = kernel_text::kilobyte_field(*status, "VmHWM");
  if (!peak) peak = platform::max_resident_bytes();  // Some sandboxes leave the line out.
  if (!current || !peak) return std::nullopt;
  return ResidentMemory{.current_bytes = *current, .peak_bytes = std::max(*current, *peak)};
}

/// Restarts the peak from the current figure, for the whole process. False where the system refuses.
inline bool reset_resident_peak() { return platform::write_kernel_file("/proc/self/clear_refs", "5"); }

}  // namespace torchtally::detail
