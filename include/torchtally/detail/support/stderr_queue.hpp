#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <list>
#include <mutex>
#include <string>
#include <utility>

#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/os/streams.hpp"

namespace torchtally::detail {

/// The library's messages on their way to stderr. What the reader has no room for waits here, so that training need
/// not. Any thread may use it.
class StderrQueue {
 public:
  static StderrQueue& of_process() {
    static auto* const queue = new StderrQueue;  // Never destroyed, as a thread may warn while the program exits.
    return *queue;
  }

  /// It gives the reader a moment, unless that is behind already: there may be no later call to send the rest.
  void print(std::string message) {
    constexpr double moment = 0.25;
    std::unique_lock lock{mutex_};
    if (bytes_ >= most_bytes) return;
    const bool is_behind = !messages_.empty();
    if (!is_behind) last_progress_ = steady_seconds();
    messages_.push_back(std::move(message));
    bytes_ += messages_.back().size();
    lock.unlock();
    send_within(is_behind ? 0 : moment);
  }

  /// Sends what there is room for. True if nothing is left.
  bool send() { return send_within(0); }

  /// For the end of a run or of the process. It waits for a reader that is slow, but not for one that has stopped.
  void finish() {
    constexpr double longest_wait = 10;
    send_within(longest_wait);
  }

 private:
  static constexpr std::size_t most_bytes = std::size_t{4} << 20U;
  /// A reader that has taken nothing for so many seconds has stopped.
  static constexpr double longest_pause = 3;

  bool send_within(double seconds) {
    constexpr int milliseconds_between_tries = 50;
    const double deadline = steady_seconds() + seconds;
    for (;;) {
      std::unique_lock lock{mutex_};
      write_what_fits();
      if (messages_.empty()) return true;
      if (steady_seconds() >= std::min(deadline, last_progress_ + longest_pause)) return false;
      lock.unlock();
      platform::wait_for_room(stderr, milliseconds_between_tries);
    }
  }

  /// A write for each message, so that a pipe keeps the lines of several ranks apart.
  void write_what_fits() {
    while (!messages_.empty()) {
      std::string& message = messages_.front();
      const std::size_t done = platform::write_at_once(stderr, message).value_or(message.size());  // An error drops it.
      if (done == 0) return;
      last_progress_ = steady_seconds();
      bytes_ -= done;
      message.erase(0, done);
      if (message.empty()) messages_.pop_front();
    }
  }

  std::mutex mutex_;
  std::list<std::string> messages_;  // None is empty.
  std::size_t bytes_ = 0;
  double last_progress_ = 0;
};

}  // namespace torchtally::detail
