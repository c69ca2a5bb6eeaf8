#pragma once

// Every call that is not standard C++ stands in this file. On a system other than Linux each reports "unknown", so
// the metrics that rest on it are absent and the rest works.

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#ifdef __linux__
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <ctime>
#endif

namespace torchtally::detail::platform {

#ifdef __linux__

/// The whole of a file under /proc or /sys. Such files give no size, so this reads until the end.
inline std::optional<std::string> read_kernel_file(const char* path) {
  const int file = ::open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return std::nullopt;
  std::optional<std::string> text{std::in_place};
  std::array<char, 4096> buffer;
  while (text) {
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
  const int file = ::open(path, O_WRONLY | O_CLOEXEC);
  if (file < 0) return false;
  const auto written = ::write(file, text.data(), text.size());
  ::close(file);
  return written == std::ssize(text);
}

/// The resident set now. Unlike a look at /proc/self/status, it is quick and allocates nothing.
inline std::optional<std::int64_t> resident_bytes() {
  const int file = ::open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  if (file < 0) return std::nullopt;
  std::array<char, 64> text{};
  const auto size = ::read(file, text.data(), text.size() - 1);
  ::close(file);
  const char* second_field = size > 0 ? std::strchr(text.data(), ' ') : nullptr;
  if (second_field == nullptr) return std::nullopt;
  return std::strtoll(second_field, nullptr, 10) * ::sysconf(_SC_PAGESIZE);
}

/// The largest resident set that this process has had.
inline std::optional<std::int64_t> max_resident_bytes() {
  ::rusage usage{};
  if (::getrusage(RUSAGE_SELF, &usage) != 0 || usage.ru_maxrss <= 0) return std::nullopt;
  return std::int64_t{usage.ru_maxrss} * 1024;
}

/// User and system time of all this process's threads, finer than the 10 ms ticks in /proc.
inline std::optional<double> process_cpu_seconds() {
  std::timespec time{};
  if (::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time) != 0) return std::nullopt;
  return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_nsec) * 1e-9);
}

/// The numbers of the cores that the process's main thread may run on, in rising order; none if unknown.
inline std::vector<int> allowed_cores() {
  std::array<::cpu_set_t, 8> mask{};  // One set stops at 1,024 cores.
  std::vector<int> cores;
  if (::sched_getaffinity(::getpid(), sizeof mask, mask.data()) != 0) return cores;
  const auto count = static_cast<std::size_t>(CPU_COUNT_S(sizeof mask, mask.data()));
  for (std::size_t core = 0; cores.size() < count; ++core) {
    if (CPU_ISSET_S(core, sizeof mask, mask.data())) cores.push_back(static_cast<int>(core));
  }
  return cores;
}

/// Names the calling thread (15 characters at most), and leaves requests to stop to the program's own threads.
inline void become_background_thread(const char* name) {
  ::pthread_setname_np(::pthread_self(), name);
  ::sigset_t signals;
  ::sigfillset(&signals);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGPROF}) ::sigdelset(&signals, fault);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

inline void* open_library(const char* name, bool only_if_loaded) {
  return ::dlopen(name, RTLD_LAZY | RTLD_LOCAL | (only_if_loaded ? RTLD_NOLOAD : 0));
}

/// A null library stands for all that the program was linked with.
inline void* find_symbol(void* library, const char* name) { return ::dlsym(library, name); }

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

inline std::optional<std::string> read_kernel_file(const char* /*path*/) { return std::nullopt; }
inline bool write_kernel_file(const char* /*path*/, std::string_view /*text*/) { return false; }
inline std::optional<std::int64_t> resident_bytes() { return std::nullopt; }
inline std::optional<std::int64_t> max_resident_bytes() { return std::nullopt; }
inline std::optional<double> process_cpu_seconds() { return std::nullopt; }
inline std::vector<int> allowed_cores() { return {}; }
inline void become_background_thread(const char* /*name*/) {}
inline void* open_library(const char* /*name*/, bool /*only_if_loaded*/) { return nullptr; }
inline void* find_symbol(void* /*library*/, const char* /*name*/) { return nullptr; }
inline std::optional<int> terminal_columns(std::FILE* /*stream*/) { return std::nullopt; }
inline bool takes_a_write(std::FILE* /*stream*/) { return true; }

#endif

/// Makes malloc neither map large blocks by themselves nor shrink its heap.
inline bool stop_returning_memory() {
#if defined(__linux__) && defined(__GLIBC__)
  return ::mallopt(M_MMAP_MAX, 0) == 1 && ::mallopt(M_TRIM_THRESHOLD, -1) == 1;
#else
  return false;
#endif
}

/// A function of the program or of a library that it was linked with, or null.
template <class Signature>
Signature* find_loaded(const char* name) {
  return reinterpret_cast<Signature*>(find_symbol(nullptr, name));
}

/// A vendor's library, loaded at run time. It is never unloaded, because drivers leave threads running.
class SharedLibrary {
 public:
  /// The first of these that exists. One that the process already uses wins, so that two versions never meet.
  static std::optional<SharedLibrary> open(std::initializer_list<const char*> names) {
    for (const bool only_if_loaded : {true, false}) {
      for (const char* name : names) {
        if (void* handle = open_library(name, only_if_loaded)) return SharedLibrary{handle};
      }
    }
    return std::nullopt;
  }

  /// Null if the library has no such function.
  template <class Signature>
  [[nodiscard]] Signature* find(const char* name) const {
    return reinterpret_cast<Signature*>(find_symbol(handle_, name));
  }

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}

  void* handle_;
};

}  // namespace torchtally::detail::platform
