#pragma once

#include <c10/core/impl/VirtualGuardImpl.h>

#include <atomic>
#include <cstdint>
#include <memory>

#include "torchtally/core/device.hpp"
#include "torchtally/torch/detail/device/placed_event.hpp"

namespace torchtally::detail {

/// A stream reaches its events in order, so the device is not asked about an event before one that it has reached.
class TorchEvent final : public DeviceEvent {
 public:
  explicit TorchEvent(c10::Device device) : device_(device), backend_(device.type()), event_(device, timed) {}

  void record() override {
    const c10::Stream stream = backend_.getStream(device_);
    event_.record(stream);
    thread_local std::shared_ptr<Series> latest;
    if (!latest || latest->stream != stream) latest = std::make_shared<Series>(stream);
    series_ = latest;
    number_ = ++latest->recorded;
  }

  bool reached() override {
    if (!series_ || number_ <= series_->reached) return true;
    if (!event_.query()) return false;
    series_->reached = number_;
    return true;
  }

  void wait() override {
    event_.synchronize();
    if (series_ && number_ > series_->reached) series_->reached = number_;
  }

  double seconds_since(const DeviceEvent& earlier) override {
    return event_.milliseconds_since(dynamic_cast<const TorchEvent&>(earlier).event_) / 1000;
  }

 private:
  // By value, as LibTorch calls it BACKEND_DEFAULT in 2.14, and in 2.16 deprecates that for TIMING.
  static constexpr c10::EventFlag timed{1};

  /// The events that one thread has recorded on one stream in a row, numbered from 1.
  struct Series {
    explicit Series(c10::Stream own) : stream(own) {}
    c10::Stream stream;
    std::uint64_t recorded = 0;
    std::atomic<std::uint64_t> reached = 0;
  };

  c10::Device device_;
  c10::impl::VirtualGuardImpl backend_;
  PlacedEvent event_;
  std::shared_ptr<Series> series_;
  std::uint64_t number_ = 0;
};

}  // namespace torchtally::detail
