#pragma once

// What lies behind an output stream. On a system other than Linux no stream counts as a terminal.

#include <cstdio>
#include <optional>

#ifdef __linux__
#include <poll.h>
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

/// False where a short write would block, as on a full pipe, or would raise SIGPIPE.
inline bool takes_a_write(std::FILE* stream) {
  ::pollfd request{.fd = ::fileno(stream), .events = POLLOUT, .revents = 0};
  return ::poll(&request, 1, 0) == 1 && request.revents == POLLOUT;
}

#else

inline std::optional<int> terminal_columns(std::FILE* /*stream*/) { return std::nullopt; }
inline bool takes_a_write(std::FILE* /*stream*/) { return true; }

#endif

}  // namespace torchtally::detail::platform
