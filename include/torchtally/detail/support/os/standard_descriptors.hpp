#pragma once

#if defined(__unix__) || defined(__APPLE__)
#include <fcntl.h>
#include <unistd.h>
#endif

namespace torchtally::detail::platform {

#if defined(__unix__) || defined(__APPLE__)

/// Opens /dev/null on each of stdin, stdout and stderr that is closed. Call it before a file or socket is opened, which
/// would otherwise get that number, and with it whatever the program prints.
inline void plug_standard_descriptors() {
  for (int number = STDIN_FILENO; number <= STDERR_FILENO; ++number) {
    if (::fcntl(number, F_GETFD) >= 0) continue;
    // It gets the lowest free number. dup2() could close a file that another thread has opened meanwhile.
    int plug = ::open("/dev/null", O_RDWR);
    if (plug < 0) plug = ::open("/", O_RDONLY);  // A bare container may have no /dev.
    if (plug > STDERR_FILENO) ::close(plug);
  }
}

#else

inline void plug_standard_descriptors() {}

#endif

}  // namespace torchtally::detail::platform
