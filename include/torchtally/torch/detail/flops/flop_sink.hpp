#pragma once

#include <c10/core/Device.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "torchtally/core/device.hpp"

namespace torchtally::detail {

/// Where the counts of one counter go. Any thread may add.
class FlopSink {
 public:
  explicit FlopSink(c10::Device device) : device_(device) {}

  /// The sinks that this thread is running a step for: several, where there are two callbacks or a run within a run.
  static const std::vector<std::shared_ptr<FlopSink>>& of_this_thread() { return joined(); }
  /// Null where there are none or several.
  static FlopSink* only_one_of_this_thread() { return only_one_; }

  static void join_this_thread(const std::shared_ptr<FlopSink>& sink) {
    joined().push_back(sink);
    note_the_only_one();
  }
  static void leave_this_thread(const std::shared_ptr<FlopSink>& sink) {
    std::erase(joined(), sink);
    note_the_only_one();
  }

  void add(Precision precision, double flops) {
    flops_.at(static_cast<std::size_t>(precision)).fetch_add(flops, std::memory_order_relaxed);
  }
  void add_uncounted(const std::string& name) {
    const std::scoped_lock lock{mutex_};
    uncounted_.insert(name);
    any_uncounted_ = true;
  }

  [[nodiscard]] FlopsByPrecision flops() const {
    FlopsByPrecision result{};
    std::copy(flops_.begin(), flops_.end(), result.begin());
    return result;
  }
  [[nodiscard]] std::vector<std::string> uncounted() const {
    if (!any_uncounted_) return {};
    const std::scoped_lock lock{mutex_};
    return {uncounted_.begin(), uncounted_.end()};
  }
  [[nodiscard]] c10::Device device() const { return device_; }

  std::atomic<bool> running = false;

 private:
  static std::vector<std::shared_ptr<FlopSink>>& joined() {
    thread_local std::vector<std::shared_ptr<FlopSink>> sinks;
    return sinks;
  }
  static void note_the_only_one() { only_one_ = joined().size() == 1 ? joined().front().get() : nullptr; }

  static inline thread_local FlopSink* only_one_ = nullptr;
  c10::Device device_;
  std::array<std::atomic<double>, precision_names.size()> flops_{};
  mutable std::mutex mutex_;
  std::set<std::string> uncounted_;
  std::atomic<bool> any_uncounted_ = false;
};

}  // namespace torchtally::detail
