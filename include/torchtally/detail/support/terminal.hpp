#pragma once

#include <atomic>
#include <string>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/stderr_queue.hpp"

namespace torchtally::detail {

/// Whether the cursor stands at the end of a progress line.
inline std::atomic<bool> status_line_is_shown = false;
inline constexpr const char* erase_line = "\r\x1b[K";

inline void print_warning(const std::string& message) {
  const std::string start = status_line_is_shown.exchange(false) ? erase_line : "";
  StderrQueue::of_process().print(start + "torchtally: warning: " + printable(message) + "\n");
}

}  // namespace torchtally::detail
