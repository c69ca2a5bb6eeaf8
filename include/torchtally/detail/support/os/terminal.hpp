#pragma once

// What lies behind an output stream. On a system other than Linux no stream counts as a terminal.

#include <cstdio>
#include <optional>

#ifdef __linux__
#include <sys/ioctl.h>
#include <unistd.h>
#endif

namespace torchtally::detail::platform {

#ifdef __linux__

/// Absent unless the stream is a terminal; 0 if that does not know its width.
inline std::optional<int> terminal_columns(std::FILE* stream) {
  ::winsize size{};
  return ::ioctl(::fileno(stream), TIOCGWINSZ, &size) == 0 ? std::optional<int>{size.ws_col} : std::nullopt;
}

#else

inline std::optional<int> terminal_columns(std::FILE* /*stream*/) { return std::nullopt; }

#endif

}  // namespace torchtally::detail::platform
