#pragma once

// Writes to a stream that other programs share, without waiting for its reader and without dying with it. On a system
// other than Linux these are ordinary writes.

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <ctime>
#include <optional>
#include <string_view>

#include "torchtally/detail/support/os/standard_descriptors.hpp"

#ifdef __linux__
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio_ext.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

namespace torchtally::detail::platform {

inline std::optional<std::size_t> write_and_flush(std::FILE* stream, std::string_view text) {
  const bool is_written = std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
  return is_written ? std::optional{text.size()} : std::nullopt;
}

#ifdef __linux__

/// While it lives, a write by this thread neither ends the process, as one to a pipe without a reader does, nor stops
/// it, as one to a terminal from the background may.
class WriteSignalsHeld {
 public:
  WriteSignalsHeld() {
    ::sigemptyset(&broken_pipe_);
    ::sigaddset(&broken_pipe_, SIGPIPE);
    ::sigset_t held = broken_pipe_;
    ::sigaddset(&held, SIGTTOU);
    ::pthread_sigmask(SIG_BLOCK, &held, &previous_);
    ::sigset_t pending;
    was_pending_ = ::sigpending(&pending) == 0 && ::sigismember(&pending, SIGPIPE) == 1;
  }
  WriteSignalsHeld(const WriteSignalsHeld&) = delete;
  WriteSignalsHeld& operator=(const WriteSignalsHeld&) = delete;
  ~WriteSignalsHeld() {
    const std::timespec at_once{};
    if (!was_pending_) ::sigtimedwait(&broken_pipe_, nullptr, &at_once);  // An earlier one is the program's own.
    ::pthread_sigmask(SIG_SETMASK, &previous_, nullptr);
  }

 private:
  ::sigset_t broken_pipe_{};
  ::sigset_t previous_{};
  bool was_pending_ = false;
};

/// Whether a short write would return, with success or with an error. It waits up to `milliseconds` for that.
inline bool wait_for_room(std::FILE* stream, int milliseconds) {
  ::pollfd request{.fd = ::fileno(stream), .events = POLLOUT, .revents = 0};
  return ::poll(&request, 1, milliseconds) == 1;
}

/// What the program has left in the stream's buffer goes first, if it is sure to fit.
inline void flush_if_it_fits(std::FILE* stream) {
  if (::ftrylockfile(stream) != 0) return;  // Another thread may be stuck in a write.
  const std::size_t pending = ::__fpending(stream);
  if (pending > 0 && pending <= PIPE_BUF && wait_for_room(stream, 0)) static_cast<void>(std::fflush(stream));
  ::funlockfile(stream);
}

/// A descriptor for the same pipe or terminal whose blocking mode nobody shares. Negative where there can be none.
inline int reopen_without_blocking(int descriptor) {
  unsigned terminal = 0;
  if (::ioctl(descriptor, TIOCGPTN, &terminal) == 0) return -1;  // Opening a terminal's master makes a new terminal.
  std::array<char, 32> path{};
  static_cast<void>(std::snprintf(path.data(), path.size(), "/proc/self/fd/%d", descriptor));
  plug_standard_descriptors();
  return ::open(path.data(), O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

/// What write() or send() has just returned, as write_at_once() gives it.
inline std::optional<std::size_t> bytes_taken(::ssize_t result) {
  if (result >= 0) return static_cast<std::size_t>(result);
  return errno == EAGAIN || errno == EINTR ? std::optional<std::size_t>{0} : std::nullopt;
}

inline std::optional<std::size_t> write_to_pipe_or_terminal(std::FILE* stream, std::string_view text) {
  // Asking for room is not enough: another rank may take the room, and a terminal may have less than the text needs.
  if (const int own = reopen_without_blocking(::fileno(stream)); own >= 0) {
    const auto taken = bytes_taken(::write(own, text.data(), text.size()));
    ::close(own);
    return taken;
  }
  if (!wait_for_room(stream, 0)) return 0;
  return bytes_taken(::write(::fileno(stream), text.data(), std::min<std::size_t>(text.size(), PIPE_BUF)));
}

/// Writes as much as the stream has room for, and gives the number of bytes. Absent after an error, as when the reader
/// has gone.
inline std::optional<std::size_t> write_at_once(std::FILE* stream, std::string_view text) {
  const WriteSignalsHeld held;
  const int descriptor = ::fileno(stream);
  struct ::stat file{};
  if (descriptor >= 0 && ::fstat(descriptor, &file) != 0) return std::nullopt;
  const bool is_socket = S_ISSOCK(file.st_mode);
  const bool has_reader = is_socket || S_ISFIFO(file.st_mode) || ::isatty(descriptor) == 1;
  if (!has_reader) return write_and_flush(stream, text);
  flush_if_it_fits(stream);
  if (is_socket) return bytes_taken(::send(descriptor, text.data(), text.size(), MSG_DONTWAIT));
  return write_to_pipe_or_terminal(stream, text);
}

#else

inline bool wait_for_room(std::FILE* /*stream*/, int /*milliseconds*/) { return true; }
inline std::optional<std::size_t> write_at_once(std::FILE* stream, std::string_view text) {
  return write_and_flush(stream, text);
}

#endif

}  // namespace torchtally::detail::platform
