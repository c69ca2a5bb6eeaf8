#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace torchtally::detail {

/// A run's distinct warnings. Any thread may add one.
class Warnings {
 public:
  explicit Warnings(std::function<void(const std::string&)> sink) : sink_(std::move(sink)) {}

  void add(const std::string& given) noexcept {
    try {
      const std::string message = given.substr(0, given.find("\nException raised from "));  // LibTorch's backtrace.
      const std::scoped_lock lock{mutex_};
      if (all_.size() == most || std::find(all_.begin(), all_.end(), message) != all_.end()) return;
      all_.push_back(all_.size() + 1 < most ? message : "[Run] too many warnings; the rest are left out");
      if (sink_) sink_(all_.back());
    } catch (...) {  // NOLINT(bugprone-empty-catch): a broken sink must not end training, and cannot be told.
    }
  }

  [[nodiscard]] std::vector<std::string> all() const {
    const std::scoped_lock lock{mutex_};
    return all_;
  }

  /// A thread may outlive the run, and whatever the sink refers to.
  void drop_sink() {
    const std::scoped_lock lock{mutex_};
    sink_ = nullptr;
  }

 private:
  static constexpr std::size_t most = 200;

  mutable std::mutex mutex_;
  std::function<void(const std::string&)> sink_;
  std::vector<std::string> all_;
};

}  // namespace torchtally::detail
