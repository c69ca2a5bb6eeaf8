#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <system_error>

#include "torchtally/detail/support/kernel_text.hpp"
#include "torchtally/detail/support/os/files.hpp"
#include "torchtally/detail/support/os/kernel_files.hpp"
#include "torchtally/detail/support/os/process.hpp"

namespace torchtally::detail {

struct ResidentMemory {
  std::int64_t current_bytes = 0;
  std::int64_t peak_bytes = 0;  ///< Since the last reset_resident_peak() that succeeded, or else since the start.
  /// Of the current bytes, the pages of mapped files, which the kernel can drop. Those of tmpfs are not among them.
  std::int64_t file_bytes = 0;
};

/// `status` is the text of /proc/self/status.
inline std::optional<ResidentMemory> resident_memory_in(std::string_view status) {
  const auto current = kernel_text::kilobyte_field(status, "VmRSS");
  auto peak = kernel_text::kilobyte_field(status, "VmHWM");
  if (!peak) peak = platform::max_resident_bytes();  // Some sandboxes leave the line out.
  if (!current || !peak) return std::nullopt;
  return ResidentMemory{.current_bytes = *current,
                        .peak_bytes = std::max(*current, *peak),
                        .file_bytes = kernel_text::kilobyte_field(status, "RssFile").value_or(0)};
}

inline std::optional<ResidentMemory> read_resident_memory() {
  return resident_memory_in(platform::read_kernel_file("/proc/self/status").value_or(""));
}

/// As read_resident_memory(), but a reading allocates nothing.
class ResidentMemoryFile {
 public:
  ResidentMemoryFile() : open_error_(file_.open("/proc/self/status", platform::Access::read)) {}

  [[nodiscard]] std::optional<ResidentMemory> read() {
    std::span<std::byte> unfilled = std::as_writable_bytes(std::span{text_});
    if (open_error_ || file_.read(0, unfilled)) return std::nullopt;
    return resident_memory_in({text_.data(), text_.size() - unfilled.size()});
  }

 private:
  platform::Descriptor file_;
  std::error_code open_error_;
  std::array<char, 16384> text_{};  // The user's groups come first, and may be a thousand.
};

/// Restarts the peak from the current figure, for the whole process. False where the system refuses.
inline bool reset_resident_peak() { return platform::write_kernel_file("/proc/self/clear_refs", "5"); }

}  // namespace torchtally::detail
