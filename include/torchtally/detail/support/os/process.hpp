#pragma once

// This process's memory, CPU time, cores and threads. On a system other than Linux each figure is unknown, so the
// metrics that rest on it are absent and the rest works.

#include <array>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <initializer_list>
#include <optional>
#include <span>
#include <system_error>
#include <vector>

#include "torchtally/detail/support/os/files.hpp"

#ifdef __linux__
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>
#endif

namespace torchtally::detail::platform {

#ifdef __linux__

/// Reads the size of the resident set. Unlike a look at /proc/self/status, a reading is quick and allocates nothing.
/// The file stays open, as opening it takes longer than reading it.
class ResidentSize {
 public:
  ResidentSize() : open_error_(file_.open("/proc/self/statm", Access::read)) {}

  [[nodiscard]] std::optional<std::int64_t> bytes() const {
    std::array<char, 64> text{};
    std::span<std::byte> unfilled = std::as_writable_bytes(std::span{text}).first(text.size() - 1);
    if (open_error_ || file_.read(0, unfilled)) return std::nullopt;
    const char* second_field = std::strchr(text.data(), ' ');
    if (second_field == nullptr) return std::nullopt;
    return std::strtoll(second_field, nullptr, 10) * ::sysconf(_SC_PAGESIZE);
  }

 private:
  Descriptor file_;
  std::error_code open_error_;
};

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

#else

struct ResidentSize {
  [[nodiscard]] std::optional<std::int64_t> bytes() const { return std::nullopt; }
};
inline std::optional<std::int64_t> max_resident_bytes() { return std::nullopt; }
inline std::optional<double> process_cpu_seconds() { return std::nullopt; }
inline std::vector<int> allowed_cores() { return {}; }
inline void become_background_thread(const char* /*name*/) {}

#endif

/// Makes malloc neither map large blocks by themselves nor shrink its heap.
inline bool stop_returning_memory() {
#if defined(__linux__) && defined(__GLIBC__)
  return ::mallopt(M_MMAP_MAX, 0) == 1 && ::mallopt(M_TRIM_THRESHOLD, -1) == 1;
#else
  return false;
#endif
}

/// Hands malloc's free pages back to the system. Otherwise they stay resident, though other threads and large
/// blocks cannot use them.
inline void return_free_memory() {
#if defined(__linux__) && defined(__GLIBC__)
  ::malloc_trim(0);
#endif
}

}  // namespace torchtally::detail::platform
