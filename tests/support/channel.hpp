#pragma once

#include <fcntl.h>
#include <sys/socket.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <system_error>

namespace support {

/// What a program's output may be connected to, with both of its ends.
class Channel {
 public:
  enum class Kind : std::uint8_t { pipe, socket, terminal };

  explicit Channel(Kind kind = Kind::pipe) : kind_(kind) {
    if (kind == Kind::pipe) check(::pipe2(ends_.data(), O_CLOEXEC));
    if (kind == Kind::socket) check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends_.data()));
    if (kind != Kind::terminal) return;
    ends_[0] = check(::posix_openpt(O_RDWR | O_NOCTTY));
    check(::unlockpt(ends_[0]));
    ends_[1] = check(::open(::ptsname(ends_[0]), O_RDWR | O_NOCTTY));
  }
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() {
    close_reader();
    close_writer();
  }

  [[nodiscard]] int writer() const { return ends_[1]; }
  void close_reader() { close(ends_[0]); }
  void close_writer() { close(ends_[1]); }

  /// Makes the next write wait: it stops a terminal as Ctrl-S does, and fills anything else with dots.
  void block() const {
    if (kind_ == Kind::terminal) {
      check(::tcflow(writer(), TCOOFF));
      return;
    }
    const int flags = check(::fcntl(writer(), F_GETFL));
    check(::fcntl(writer(), F_SETFL, flags | O_NONBLOCK));
    while (::write(writer(), ".", 1) == 1) continue;
    check(::fcntl(writer(), F_SETFL, flags));
  }

  /// Waits for some bytes, and gives up to 4,096. Empty once each writer has closed its end.
  [[nodiscard]] std::string read_some() const {
    std::array<char, 4096> bytes{};
    const auto count = ::read(ends_[0], bytes.data(), bytes.size());
    return {bytes.data(), count > 0 ? static_cast<std::size_t>(count) : 0};
  }

  [[nodiscard]] std::string read_to_end() const {
    std::string text;
    for (std::string more = read_some(); !more.empty(); more = read_some()) text += more;
    return text;
  }

 private:
  static int check(int result) {
    if (result < 0) throw std::system_error{errno, std::generic_category(), "Channel"};
    return result;
  }

  static void close(int& end) {
    if (end >= 0) ::close(end);
    end = -1;
  }

  Kind kind_;
  std::array<int, 2> ends_{-1, -1};
};

}  // namespace support
