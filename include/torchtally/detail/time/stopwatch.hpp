#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <exception>
#include <memory>
#include <utility>
#include <vector>

#include "torchtally/core/environment.hpp"
#include "torchtally/detail/face/aggregate.hpp"
#include "torchtally/detail/face/deferred_number.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/warnings.hpp"

namespace torchtally::detail {

/// Cuts time into laps and hands each one's length to `book`, in order. On the host that is at once. On an accelerator
/// a lap ends when the device reaches an event, so its length arrives later, at the latest in settle().
template <class Label, class Book>
class Stopwatch {
 public:
  Stopwatch(const Environment& environment, std::shared_ptr<Warnings> warnings, Book book)
      : clock_(environment.clock),
        device_(environment.device),
        warnings_(std::move(warnings)),
        book_(std::move(book)) {}

  void start() {
    guarded([this] {
      device_->synchronize();
      previous_ = device_->make_event();
      if (previous_) previous_->record();
    });
    start_ = last_ = clock_();
  }

  /// Never waits for the device.
  void lap(const Label& label) {
    const double now = std::max(clock_(), last_);
    const double host_seconds = now - std::exchange(last_, now);
    previous_ ? record_event(label, host_seconds) : book(label, host_seconds);
  }

  /// Ends a lap, waits for the device and books all laps. What the host's clock then shows beyond them goes to
  /// `unexplained` with events, and without them to `waited`.
  void settle(const Label& label, const Label& waited, const Label& unexplained) {
    lap(label);
    if (!device_->is_accelerator() && !previous_) return;
    guarded([this] {
      if (!previous_) device_->synchronize();
      if (!open_.empty()) open_.back().event->wait();
      while (!open_.empty()) {
        // Events lie on another stream where the user has switched streams.
        if (!previous_->reached()) previous_->wait();
        if (!open_.front().event->reached()) open_.front().event->wait();
        close_oldest();
      }
    });
    last_ = std::max(clock_(), last_);
    book(previous_ ? unexplained : waited, std::max(0.0, last_ - start_ - booked_));
  }

 private:
  struct OpenLap {
    Label label;
    double host_seconds;
    std::unique_ptr<DeviceEvent> event;
  };

  void book(const Label& label, double seconds) {
    booked_ += seconds;
    book_(label, seconds);
  }

  void record_event(const Label& label, double host_seconds) {
    open_.push_back({label, host_seconds, nullptr});
    guarded([this] {
      open_.back().event = spare_event();
      open_.back().event->record();
      if (open_.size() % poll_interval != 0) return;
      while (!open_.empty() && previous_->reached() && open_.front().event->reached()) close_oldest();
    });
  }

  std::unique_ptr<DeviceEvent> spare_event() {
    if (spare_.empty()) return device_->make_event();
    std::unique_ptr<DeviceEvent> event = std::move(spare_.back());
    spare_.pop_back();
    return event;
  }

  void close_oldest() {
    OpenLap& oldest = open_.front();
    book(oldest.label, std::max(0.0, oldest.event->seconds_since(*previous_)));
    spare_.push_back(std::exchange(previous_, std::move(oldest.event)));
    open_.pop_front();
  }

  /// A device that fails costs the run its events, not its training.
  template <class Action>
  void guarded(const Action& action) {
    try {
      action();
    } catch (const std::exception& error) {
      previous_.reset();
      for (const OpenLap& lap : std::exchange(open_, {})) book(lap.label, lap.host_seconds);
      // Last, as the sink may ask for the times.
      warnings_->add(fmt::format("[Run] the device cannot be timed, so the host's clock is used: {}", error.what()));
    }
  }

  Clock clock_;
  std::shared_ptr<Device> device_;
  std::shared_ptr<Warnings> warnings_;
  Book book_;
  double start_ = 0;
  double last_ = 0;
  double booked_ = 0;
  std::unique_ptr<DeviceEvent> previous_;  // Where the oldest open lap began. Null: no events.
  std::deque<OpenLap> open_;
  std::vector<std::unique_ptr<DeviceEvent>> spare_;
};

}  // namespace torchtally::detail
