#pragma once

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/function.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <set>

namespace torchtally::detail {

/// Remembers, for one step, which autograd::Functions ran a product in their forward pass. A Function takes the
/// thread's next sequence number, and then runs its forward pass without gradients.
class FunctionForwards {
 public:
  /// On the training thread.
  void begin() {
    const std::scoped_lock lock{mutex_};
    thread_ = at::RecordFunction::currentThreadId();
    first_number_ = at::sequence_number::peek();
    next_numbers_.clear();
    is_on_ = true;
  }
  void end() { is_on_ = false; }

  void add_product() {
    if (!is_on_.load(std::memory_order_relaxed) || c10::GradMode::is_enabled()) return;
    if (torch::autograd::get_current_node()) return;  // This is a backward pass.
    const std::scoped_lock lock{mutex_};
    if (at::RecordFunction::currentThreadId() == thread_) next_numbers_.insert(at::sequence_number::peek());
  }

  /// False also where that forward pass was not watched.
  [[nodiscard]] bool ran_no_product(const torch::autograd::Node& function) const {
    constexpr std::uint64_t most_nested = 8;  // Functions that it calls take numbers too.
    const std::scoped_lock lock{mutex_};
    if (!is_on_ || function.thread_id() != thread_ || function.sequence_nr() < first_number_) return false;
    const auto after = next_numbers_.upper_bound(function.sequence_nr());
    return after == next_numbers_.end() || *after > function.sequence_nr() + 1 + most_nested;
  }

 private:
  std::atomic<bool> is_on_ = false;
  mutable std::mutex mutex_;
  std::uint64_t thread_ = 0;
  std::uint64_t first_number_ = 0;
  std::set<std::uint64_t> next_numbers_;  // The thread's next number, at each product without gradients.
};

}  // namespace torchtally::detail
