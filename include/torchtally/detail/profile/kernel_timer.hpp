#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "torchtally/core/device.hpp"
#include "torchtally/detail/profile/step_events.hpp"

namespace torchtally::detail::profile {

/// Times the kernels of one step on an accelerator. Its events are read later, so that the host never waits for them.
class KernelTimer {
 public:
  using Pool = std::vector<std::unique_ptr<DeviceEvent>>;

  /// The step begins now. Events come from the pool, and return to it when they have been read.
  KernelTimer(Device& device, Pool& pool) : device_(&device), pool_(&pool) { mark(); }

  /// Gives the mark's number, or `none` once there are too many, or once a capture has begun.
  int mark() {
    if (device_->is_capturing()) has_met_a_capture_ = true;
    if (has_met_a_capture_ || marks_.size() >= most_marks) return none;
    if (pool_->empty()) pool_->push_back(device_->make_event());
    marks_.push_back(std::move(pool_->back()));
    pool_->pop_back();
    if (!marks_.back()) throw std::runtime_error{"the device has no events that tell the time"};
    marks_.back()->record();
    return size_of(marks_) - 1;
  }

  /// The kernel with this entry has run from the mark `first` until now.
  void end_kernel(int entry, int first) {
    const int last = mark();
    if (last != none) timed_.push_back({entry, first, last});
  }

  /// Then the step's kernels have not run where they were called, and read() must not be called.
  [[nodiscard]] bool has_met_a_capture() const { return has_met_a_capture_; }
  /// Whether read() would return without waiting.
  [[nodiscard]] bool is_ready() const { return marks_.back()->reached(); }

  /// Puts the device's times in place of the host's. Kernels past the last mark keep the host's.
  void read(StepEvents& events) {
    // Backwards, as a later event answers for the earlier events of its stream.
    std::for_each(marks_.rbegin(), marks_.rend(), [](const auto& mark) {
      if (!mark->reached()) mark->wait();
    });
    for (const Timed& each : timed_) row(events.kernels, each.entry).seconds = 0;
    for (const Timed& each : timed_) {
      Kernel& kernel = row(events.kernels, each.entry);
      DeviceEvent& first = *row(marks_, each.first);
      if (kernel.seconds == 0) kernel.start = first.seconds_since(*marks_.front());
      kernel.seconds += row(marks_, each.last)->seconds_since(first);
    }
    for (auto& mark : marks_) pool_->push_back(std::move(mark));
    marks_.clear();
  }

 private:
  static constexpr std::size_t most_marks = 100'000;

  struct Timed {
    int entry;
    int first;
    int last;
  };

  Device* device_;
  Pool* pool_;
  Pool marks_;
  std::vector<Timed> timed_;
  bool has_met_a_capture_ = false;
};

}  // namespace torchtally::detail::profile
