#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "torchtally/detail/face/device_use.hpp"
#include "torchtally/detail/time/accounts.hpp"

namespace torchtally::detail {

/// What a run is doing, as far as its timing cares.
struct TimedActivity {
  Account account = Accounts::gap;
  DeviceUse use = DeviceUse::any;

  [[nodiscard]] bool uses_the_device() const { return use != DeviceUse::none; }
  bool operator==(const TimedActivity&) const = default;
};

enum class Moment : std::uint8_t { none, step_began, step_ended };

/// The time from one change of activity to the next.
struct Lap {
  TimedActivity activity{};
  Moment ends_at = Moment::none;
  double seconds = 0;
};

/// Shares the time between two of an accelerator's events among the laps that lie between them.
///
/// A lap that queues no work costs only the time for which the device stood idle in it. That follows from the backlog,
/// which is how far the device is behind the host. The laps that queue work get the rest.
class LapSplitter {
 public:
  /// The laps come with the host's seconds, and leave with the device's. There is at least one.
  void split(std::span<Lap> laps, double device_seconds) {
    double host_seconds = 0;
    const Lap* last_work = nullptr;
    for (const Lap& lap : laps) {
      host_seconds += lap.seconds;
      if (lap.activity.uses_the_device()) last_work = &lap;
    }
    const double backlog_at_the_end = std::max(0.0, backlog_ + device_seconds - host_seconds);

    double left = device_seconds;
    for (Lap& lap : laps) {
      const double hidden = backlog_;
      backlog_ = std::max(0.0, backlog_ - lap.seconds);
      if (&lap == last_work) backlog_ = std::max(backlog_, backlog_at_the_end);
      if (lap.activity.uses_the_device()) continue;
      lap.seconds = std::min(std::max(0.0, lap.seconds - hidden), left);
      left -= lap.seconds;
    }
    backlog_ = backlog_at_the_end;

    if (last_work != nullptr) {
      share_among_the_work(laps, left);
    } else {
      laps.back().seconds += left;
    }
    for (const Lap& lap : laps) note(lap);
  }

  /// The host has waited for the device.
  void clear_backlog() { backlog_ = 0; }

 private:
  void share_among_the_work(std::span<Lap> laps, double seconds) const {
    double weights = 0;
    double count = 0;
    for (Lap& lap : laps) {
      if (!lap.activity.uses_the_device()) continue;
      if (lap.activity.use == DeviceUse::repeated) lap.seconds = timed_in_this_step_.at(lap.activity.account);
      weights += lap.seconds;
      ++count;
    }
    for (Lap& lap : laps) {
      if (lap.activity.uses_the_device()) lap.seconds = seconds * (weights > 0 ? lap.seconds / weights : 1 / count);
    }
  }

  void note(const Lap& lap) {
    const TimedActivity& activity = lap.activity;
    if (activity.use == DeviceUse::any && activity.account < timed_in_this_step_.size()) {
      timed_in_this_step_.at(activity.account) += lap.seconds;
    }
    if (lap.ends_at == Moment::step_began) timed_in_this_step_ = {};
  }

  double backlog_ = 0;
  std::array<double, Accounts::gap> timed_in_this_step_{};  // By phase and by part of the step.
};

}  // namespace torchtally::detail
