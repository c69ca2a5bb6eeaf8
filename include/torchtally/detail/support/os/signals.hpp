#pragma once

// Catches the signals that ask a job to stop. Without POSIX, none is ever caught.

#include <array>
#include <atomic>
#include <cstddef>
#include <mutex>
#include <optional>
#include <string_view>

#if defined(__unix__) || defined(__APPLE__)
#include <pthread.h>
#include <unistd.h>

#include <csignal>
#endif

namespace torchtally::detail::platform {

struct Signal {
  int number = 0;
  std::string_view name{};
};

#if defined(__unix__) || defined(__APPLE__)

/// While any lives, the signals are counted. The last to go puts the previous handlers back.
class SignalCatcher {
 public:
  SignalCatcher() {
    const std::scoped_lock lock{mutex};
    for (std::size_t i = 0; i < signals.size(); ++i) counts_at_start_.at(i) = counts.at(i);
    if (catchers++ > 0) return;
    interrupted = false;
    owner = ::getpid();
    Action action{};
    action.sa_handler = handle;
    action.sa_flags = SA_RESTART;  // A read in the user's loader must not fail.
    sigemptyset(&action.sa_mask);
    for (std::size_t i = 0; i < signals.size(); ++i) {
      const int number = signals.at(i).number;
      ::sigaction(number, nullptr, &previous.at(i));
      const bool is_under_nohup = number == SIGHUP && previous.at(i).sa_handler == SIG_IGN;
      if (!is_under_nohup) ::sigaction(number, &action, nullptr);
    }
  }
  SignalCatcher(const SignalCatcher&) = delete;
  SignalCatcher& operator=(const SignalCatcher&) = delete;
  ~SignalCatcher() {
    const std::scoped_lock lock{mutex};
    if (--catchers > 0) return;
    for (std::size_t i = 0; i < signals.size(); ++i) ::sigaction(signals.at(i).number, &previous.at(i), nullptr);
  }

  /// One that has come since this catcher was made.
  [[nodiscard]] std::optional<Signal> caught() const {
    for (std::size_t i = 0; i < signals.size(); ++i) {
      if (counts.at(i).load(std::memory_order_relaxed) != counts_at_start_.at(i)) return signals.at(i);
    }
    return std::nullopt;
  }

 private:
  using Action = struct ::sigaction;
  static constexpr std::array<Signal, 4> signals{
      {{SIGTERM, "SIGTERM"}, {SIGINT, "SIGINT"}, {SIGUSR1, "SIGUSR1"}, {SIGHUP, "SIGHUP"}}};

  static void handle(int number) {
    // A forked child, such as a data worker, has no run to stop.
    if (::getpid() != owner) die_of(number);
    if (number == SIGINT) {
      const bool is_second = interrupted.exchange(true);
      if (is_second) die_of(number);
    }
    for (std::size_t i = 0; i < signals.size(); ++i) {
      if (signals[i].number == number) ++counts[i];
    }
  }

  [[noreturn]] static void die_of(int number) {
    static_cast<void>(std::signal(number, SIG_DFL));
    ::sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    ::pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
    static_cast<void>(std::raise(number));
    ::_exit(128 + number);  // A container's first process ignores a signal that it does not handle.
  }

  static_assert(std::atomic<unsigned>::is_always_lock_free, "a signal handler may touch only lock-free atomics");
  static inline std::array<std::atomic<unsigned>, signals.size()> counts{};
  static inline std::atomic<bool> interrupted = false;
  static inline std::atomic<::pid_t> owner = 0;

  static inline std::mutex mutex;
  static inline int catchers = 0;
  static inline std::array<Action, signals.size()> previous{};

  std::array<unsigned, signals.size()> counts_at_start_{};
};

#else

class SignalCatcher {
 public:
  [[nodiscard]] std::optional<Signal> caught() const { return std::nullopt; }
};

#endif

}  // namespace torchtally::detail::platform
