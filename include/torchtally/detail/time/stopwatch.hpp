#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <exception>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "torchtally/core/environment.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/warnings.hpp"
#include "torchtally/detail/time/laps.hpp"

namespace torchtally::detail {

/// Cuts time into laps and hands each to `book`, in order. On the host that is at once. On an accelerator an event
/// parts one account's work from the next one's, and a lap arrives once the device has reached the event after it, at
/// the latest in settle().
template <class Book>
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
  void lap(const TimedActivity& ended, Moment moment, const TimedActivity& next) {
    end_lap(ended, moment);
    if (!needs_an_event(moment, next)) return;
    guarded([this] {
      if (device_->is_capturing()) return;
      mark();
      if (spare_.empty() && open_.size() % poll_every == 0) close_the_older_half_if_reached();
    });
  }

  /// Ends a lap, waits for the device and books all laps. What the host's clock then shows beyond them goes to
  /// `unexplained` with events, and without them to `waited`. During a capture it only ends the lap.
  void settle(const TimedActivity& current, Account waited, Account unexplained) {
    end_lap(current, Moment::none);
    if (!device_->is_accelerator() && !previous_) return;
    if (device_->is_capturing()) return;
    guarded([this] { previous_ ? close_all() : device_->synchronize(); });
    last_ = std::max(clock_(), last_);
    book({.activity = {previous_ ? unexplained : waited}, .seconds = std::max(0.0, last_ - start_ - booked_)});
  }

  /// From now on the host's clock counts, also for the laps that are not booked yet.
  void drop_events() {
    previous_.reset();
    unmarked_work_.reset();
    open_.push_back({std::exchange(unmarked_, {}), nullptr});
    for (const Interval& interval : std::exchange(open_, {})) {
      for (const Lap& lap : interval.laps) book(lap);
    }
  }

 private:
  static constexpr std::size_t poll_every = 16;

  /// The laps between two events, with the later event.
  struct Interval {
    std::vector<Lap> laps;
    std::unique_ptr<DeviceEvent> end;
  };

  void book(const Lap& lap) {
    booked_ += lap.seconds;
    book_(lap);
  }

  void end_lap(const TimedActivity& activity, Moment moment) {
    const double now = std::max(clock_(), last_);
    const Lap lap{activity, moment, now - last_};
    last_ = now;
    if (!previous_) {
      book(lap);
      return;
    }
    unmarked_.push_back(lap);
    if (activity.uses_the_device()) unmarked_work_ = activity;
  }

  [[nodiscard]] bool needs_an_event(Moment moment, const TimedActivity& next) const {
    if (!unmarked_work_ || !next.uses_the_device()) return false;
    if (unmarked_work_->use == DeviceUse::repeated && next.use == DeviceUse::repeated) return false;
    return moment != Moment::none || next != *unmarked_work_;
  }

  void mark() {
    std::unique_ptr<DeviceEvent> event = spare_event();
    event->record();
    open_.push_back({std::exchange(unmarked_, {}), std::move(event)});
    unmarked_work_.reset();
  }

  std::unique_ptr<DeviceEvent> spare_event() {
    if (spare_.empty()) return device_->make_event();
    std::unique_ptr<DeviceEvent> event = std::move(spare_.back());
    spare_.pop_back();
    return event;
  }

  /// A later event is asked first, as its answer holds for the earlier events of its stream.
  void close_the_older_half_if_reached() {
    const std::size_t kept = open_.size() / 2;
    if (!open_[open_.size() - kept - 1].end->reached()) return;
    while (open_.size() > kept && previous_->reached() && open_.front().end->reached()) close_oldest();
  }

  void close_all() {
    mark();
    open_.back().end->wait();
    while (!open_.empty()) {
      // Events lie on another stream where the user has switched streams.
      if (!previous_->reached()) previous_->wait();
      if (!open_.front().end->reached()) open_.front().end->wait();
      close_oldest();
    }
    splitter_.clear_backlog();
  }

  void close_oldest() {
    Interval& oldest = open_.front();
    splitter_.split(oldest.laps, std::max(0.0, oldest.end->seconds_since(*previous_)));
    for (const Lap& lap : oldest.laps) book(lap);
    spare_.push_back(std::exchange(previous_, std::move(oldest.end)));
    open_.pop_front();
  }

  /// A device that fails costs the run its events, not its training.
  template <class Action>
  void guarded(const Action& action) {
    try {
      action();
    } catch (const std::exception& error) {
      drop_events();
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
  std::unique_ptr<DeviceEvent> previous_;  // Where the oldest lap that is not booked began. Null: no events.
  std::deque<Interval> open_;
  std::vector<Lap> unmarked_;                   // Since the last event.
  std::optional<TimedActivity> unmarked_work_;  // The last of those that uses the device.
  std::vector<std::unique_ptr<DeviceEvent>> spare_;
  LapSplitter splitter_;
};

}  // namespace torchtally::detail
