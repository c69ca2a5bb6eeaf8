#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/system_feed.hpp"

namespace torchtally::detail {

/// Shows a Timeline's current account to other threads, for the price of one plain store.
class Pulse {
 public:
  /// Accounts are named in the order of their numbers.
  void add_account(std::string name) {
    const std::scoped_lock lock{mutex_};
    names_.push_back(std::move(name));
  }

  /// From the training thread.
  void beat(std::size_t account) noexcept {
    latest_.store((++beats_ << account_bits) | (account & account_mask), std::memory_order_release);
  }

  [[nodiscard]] Activity read(std::int64_t step) const {
    const std::uint64_t latest = latest_.load(std::memory_order_acquire);
    const std::scoped_lock lock{mutex_};
    return {.phase = names_.at(latest & account_mask), .step = step, .changes = latest >> account_bits};
  }

 private:
  static constexpr unsigned account_bits = 20;
  static constexpr std::uint64_t account_mask = (1U << account_bits) - 1;

  mutable std::mutex mutex_;
  std::vector<std::string> names_;
  std::uint64_t beats_ = 0;
  std::atomic<std::uint64_t> latest_ = 0;
};

}  // namespace torchtally::detail
