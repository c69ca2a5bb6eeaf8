#pragma once

// The files under /proc and /sys. On a system other than Linux there are none.

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/detail/support/os/standard_descriptors.hpp"

#ifdef __linux__
#include <fcntl.h>
#include <unistd.h>
#endif

namespace torchtally::detail::platform {

#ifdef __linux__

/// The whole of a file under /proc or /sys. Such files give no size, so this reads until the end, or until it has
/// `enough_bytes` or more.
inline std::optional<std::string> read_kernel_file(const char* path, std::size_t enough_bytes = SIZE_MAX) {
  plug_standard_descriptors();
  const int file = ::open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return std::nullopt;
  std::optional<std::string> text{std::in_place};
  std::array<char, 4096> buffer;
  while (text && text->size() < enough_bytes) {
    const auto size = ::read(file, buffer.data(), buffer.size());
    if (size == 0) break;
    if (size > 0) {
      text->append(buffer.data(), static_cast<std::size_t>(size));
    } else if (errno != EINTR) {
      text.reset();
    }
  }
  ::close(file);
  return text;
}

inline bool write_kernel_file(const char* path, std::string_view text) {
  plug_standard_descriptors();
  const int file = ::open(path, O_WRONLY | O_CLOEXEC);
  if (file < 0) return false;
  const auto written = ::write(file, text.data(), text.size());
  ::close(file);
  return written == std::ssize(text);
}

#else

inline std::optional<std::string> read_kernel_file(const char* /*path*/, std::size_t /*enough_bytes*/ = SIZE_MAX) {
  return std::nullopt;
}
inline bool write_kernel_file(const char* /*path*/, std::string_view /*text*/) { return false; }

#endif

}  // namespace torchtally::detail::platform
