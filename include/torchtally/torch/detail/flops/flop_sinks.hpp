#pragma once

#include <ATen/record_function.h>
#include <c10/core/Device.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "torchtally/torch/detail/flops/flop_sink.hpp"

namespace torchtally::detail {

/// The sinks of all the process's counters, and which of them a thread works for.
class FlopSinks {
 public:
  static FlopSinks& instance() {
    static auto* const sinks = new FlopSinks;  // Never destroyed, as other threads may still run operators.
    return *sinks;
  }

  void add(const std::shared_ptr<FlopSink>& sink) {
    const std::scoped_lock lock{mutex_};
    sinks_.push_back(sink);
    size_ = sinks_.size();
  }

  void remove(const std::shared_ptr<FlopSink>& sink) {
    const std::scoped_lock lock{mutex_};
    std::erase(sinks_, sink);
    size_ = sinks_.size();
  }

  [[nodiscard]] std::size_t size() const { return size_.load(std::memory_order_relaxed); }

  [[nodiscard]] std::vector<std::shared_ptr<FlopSink>> all() const {
    const std::scoped_lock lock{mutex_};
    return sinks_;
  }

  /// Visits the running sinks that this thread works for. A thread that has taken on a step's state works for the sink
  /// whose badge came with that state. With no badge, it works for whoever trains on its device or, as a model may span
  /// devices, for whoever trains at all.
  template <class Visitor>
  void for_each_served(c10::Device device, const Visitor& visit) const {
    for (const auto& sink : FlopSink::of_this_thread()) visit(*sink);
    if (!FlopSink::of_this_thread().empty()) return;

    const std::scoped_lock lock{mutex_};
    Tie closest = Tie::none;
    for (const auto& sink : sinks_) closest = std::max(closest, tie_to(*sink, device));
    if (closest == Tie::none) return;
    for (const auto& sink : sinks_) {
      if (sink->running && tie_to(*sink, device) == closest) visit(*sink);
    }
  }

 private:
  /// From the weakest.
  enum class Tie : std::uint8_t { none, trains, same_device, same_device_and_no_badge, badge };

  static Tie tie_to(const FlopSink& sink, c10::Device device) {
    const at::CallbackHandle badge = sink.badge;
    for (const auto& callback : at::get_record_function_tls_().sorted_tls_callbacks_) {
      if (callback.handle_ == badge) return Tie::badge;
    }
    if (!sink.running) return Tie::none;
    if (sink.device() != device) return Tie::trains;
    return badge == at::INVALID_CALLBACK_HANDLE ? Tie::same_device_and_no_badge : Tie::same_device;
  }

  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<FlopSink>> sinks_;
  std::atomic<std::size_t> size_ = 0;
};

}  // namespace torchtally::detail
