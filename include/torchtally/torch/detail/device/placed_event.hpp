#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <exception>
#include <optional>

namespace torchtally::detail {

/// A c10::Event that makes its own device the current one for each call.
///
/// A bare event switches back to the thread's device in a way that opens a CUDA context there, even as it is destroyed.
/// Training on cuda:1 would then take memory on GPU 0 too.
class PlacedEvent {
 public:
  explicit PlacedEvent(c10::Device device, c10::EventFlag flag = c10::EventFlag{0})
      : device_(device), event_(std::in_place, device.type(), flag) {}
  PlacedEvent(const PlacedEvent&) = delete;
  PlacedEvent& operator=(const PlacedEvent&) = delete;
  ~PlacedEvent() {
    try {
      const c10::DeviceGuard guard{device_};
      event_.reset();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the device has failed, or its driver has gone.
    }
  }

  void record(const c10::Stream& stream) {
    const c10::DeviceGuard guard{device_};
    event_->record(stream);
  }

  void block(const c10::Stream& stream) const {
    const c10::DeviceGuard guard{device_};
    event_->block(stream);
  }

  [[nodiscard]] bool query() const {
    const c10::DeviceGuard guard{device_};
    return event_->query();
  }

  void synchronize() const {
    const c10::DeviceGuard guard{device_};
    event_->synchronize();
  }

  /// Both must have been reached. Not through Event::elapsedTime, which asks for both again.
  [[nodiscard]] double milliseconds_since(const PlacedEvent& earlier) const {
    const c10::DeviceGuard guard{device_};
    return c10::impl::VirtualGuardImpl{device_.type()}.elapsedTime(earlier.event_->eventId(), event_->eventId(),
                                                                   event_->device_index());
  }

 private:
  c10::Device device_;
  std::optional<c10::Event> event_;
};

}  // namespace torchtally::detail
