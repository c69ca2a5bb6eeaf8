#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/detail/support/one_at_a_time.hpp"

namespace torchtally::detail {

/// A run's distinct warnings. Any thread may add one.
class Warnings {
 public:
  explicit Warnings(std::function<void(const std::string&)> sink) : sink_(std::move(sink)) {}

  void add(const std::string& message) noexcept { add(message, /*is_urgent=*/false); }

  /// Not held to the limit. As the process may end next, it waits a moment if another thread is in the sink.
  void alert(const std::string& message) noexcept { add(message, /*is_urgent=*/true); }

  [[nodiscard]] std::vector<std::string> all() const {
    const std::scoped_lock lock{mutex_};
    return all_;
  }

  [[nodiscard]] bool is_inside_the_sink() const { return sink_calls_.is_inside_a_job(); }

  /// A thread may outlive the run, and whatever the sink refers to.
  void drop_sink() {
    sink_calls_.post([this] { sink_ = nullptr; });
    sink_calls_.finish();
  }

 private:
  static constexpr std::size_t most = 200;

  void add(const std::string& given, bool is_urgent) noexcept {
    try {
      keep(given.substr(0, given.find("\nException raised from ")), is_urgent);  // Without LibTorch's backtrace.
      sink_calls_.work(2 * most);
      if (is_urgent) sink_calls_.wait_for_backlog(0);
    } catch (...) {  // NOLINT(bugprone-empty-catch): out of memory, which must not end training here.
    }
  }

  void keep(std::string message, bool is_urgent) {
    const std::scoped_lock lock{mutex_};
    if (std::find(all_.begin(), all_.end(), message) != all_.end()) return;
    if (!is_urgent) {
      if (ordinary_ == most) return;
      ++ordinary_;
      if (ordinary_ == most) message = "[Run] too many warnings; the rest are left out";
    }
    if (!is_urgent || all_.size() - ordinary_ < most) all_.push_back(message);
    sink_calls_.post([this, text = std::move(message)] { call_sink(text); });
  }

  void call_sink(const std::string& message) const noexcept {
    try {
      if (sink_) sink_(message);
    } catch (...) {  // NOLINT(bugprone-empty-catch): a broken sink must not end training, and cannot be told.
    }
  }

  mutable std::mutex mutex_;
  std::vector<std::string> all_;
  std::size_t ordinary_ = 0;
  OneAtATime sink_calls_;
  std::function<void(const std::string&)> sink_;  // Only the jobs of sink_calls_ touch it.
};

}  // namespace torchtally::detail
