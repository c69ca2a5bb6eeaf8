#pragma once

#include <ATen/Parallel.h>
#include <ATen/record_function.h>
#include <c10/core/Device.h>
#include <c10/core/DispatchKey.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "torchtally/callbacks/detail/other_threads.hpp"
#include "torchtally/core/device.hpp"
#include "torchtally/torch/detail/flops/function_forwards.hpp"
#include "torchtally/torch/detail/flops/recomputed_work.hpp"

namespace torchtally::detail {

/// Above autograd, so that composite operators are seen too. Its owner, torchdistx, exists only in Python.
inline constexpr c10::DispatchKey counting_key = c10::DispatchKey::DeferredInit;

/// Where the counts of one counter go, and the signs that they miss something. Any thread may add.
class FlopSink : public std::enable_shared_from_this<FlopSink> {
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
    if (is_recomputing()) {
      recomputed_flops_.fetch_add(flops, std::memory_order_relaxed);
      return;
    }
    flops_.at(static_cast<std::size_t>(precision)).fetch_add(flops, std::memory_order_relaxed);
    products_.fetch_add(1, std::memory_order_relaxed);
    forwards.add_product();
    if (at::in_parallel_region()) other_threads.add_parallel_loop();
    if (other_threads.any()) look_for_a_forward_elsewhere();
  }
  /// Some work has gone around the dispatcher. `why` is a literal.
  void add_bypass(const char* why) { bypass_ = why; }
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
  [[nodiscard]] double total_flops() const { return std::accumulate(flops_.begin(), flops_.end(), 0.0); }
  [[nodiscard]] double recomputed_flops() const { return recomputed_flops_.load(std::memory_order_relaxed); }
  [[nodiscard]] std::int64_t products() const { return products_.load(std::memory_order_relaxed); }
  [[nodiscard]] Doubt bypass() const {
    const char* why = bypass_;
    return why != nullptr ? Doubt{Doubt::Level::certain, why} : Doubt{};
  }
  [[nodiscard]] c10::Device device() const { return device_; }

  std::atomic<bool> running = false;
  /// By LibTorch's numbering of threads.
  std::atomic<std::uint64_t> training_thread = at::RecordFunction::currentThreadId();
  /// The same thread, by the kernel's numbering.
  std::atomic<std::int64_t> training_task = 0;
  /// Set during a step, if the process has other sinks. See FlopSinks.
  std::atomic<at::CallbackHandle> badge = at::INVALID_CALLBACK_HANDLE;
  OtherThreads other_threads;
  FunctionForwards forwards;

 private:
  void look_for_a_forward_elsewhere() {
    const auto node = torch::autograd::get_current_node();
    if (node && node->thread_id() != training_thread) other_threads.add_backward_of(node->thread_id());
  }

  static std::vector<std::shared_ptr<FlopSink>>& joined() {
    thread_local std::vector<std::shared_ptr<FlopSink>> sinks;
    return sinks;
  }
  static void note_the_only_one() { only_one_ = joined().size() == 1 ? joined().front().get() : nullptr; }

  static inline thread_local FlopSink* only_one_ = nullptr;
  c10::Device device_;
  std::array<std::atomic<double>, precision_names.size()> flops_{};
  std::atomic<double> recomputed_flops_ = 0;
  std::atomic<std::int64_t> products_ = 0;
  std::atomic<const char*> bypass_ = nullptr;
  mutable std::mutex mutex_;
  std::set<std::string> uncounted_;
  std::atomic<bool> any_uncounted_ = false;
};

}  // namespace torchtally::detail
