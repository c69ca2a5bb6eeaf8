#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "torchtally/core/record.hpp"
#include "torchtally/core/tracker.hpp"
#include "torchtally/detail/delivery/partly_refused.hpp"
#include "torchtally/detail/delivery/record_queue.hpp"
#include "torchtally/detail/media/media.hpp"
#include "torchtally/detail/support/clock.hpp"

namespace torchtally::detail {

/// Feeds a tracker on the calling thread. Nothing is dropped: what cannot be delivered is thrown.
class Replay {
 public:
  using Warn = std::function<void(const std::string&)>;

  /// `patience` is the seconds to keep trying each call while the destination is unavailable.
  Replay(Tracker& tracker, double patience, Warn warn)
      : tracker_(&tracker), patience_(patience), warn_(std::move(warn)), report_{.name = tracker.name()} {}

  void begin(const RunInfo& run) {
    patiently([&] { tracker_->begin(run); });
  }

  void write(const Record& record) {
    const std::size_t size = values_in(record.logs);
    if (values_ + size > tracker_->delivery().batch_values) flush();
    patiently([&] { tracker_->write(record); });
    values_ += size;
    ++report_.delivered;
  }

  void end(std::optional<RunStatus> status) {
    flush();
    if (status) patiently([&] { tracker_->end(*status); });
    report_.ended = status.has_value();
  }

  [[nodiscard]] const TrackerReport& report() const { return report_; }

 private:
  void flush() {
    if (values_ == 0) return;
    values_ = 0;
    try {
      patiently([this] { tracker_->flush(); });
    } catch (const PartlyRefused& refusal) {
      warn_(refusal.what());
      report_.delivered -= static_cast<std::int64_t>(refusal.records());
      report_.undelivered += static_cast<std::int64_t>(refusal.records());
    }
  }

  template <class Call>
  void patiently(const Call& call) const {
    constexpr double longest_pause = 2;
    std::optional<SteadyTime> deadline;
    for (double pause = 0.1;; pause = std::min(2 * pause, longest_pause)) {
      try {
        call();
        return;
      } catch (const TrackerUnavailable& error) {
        const SteadyTime next = seconds_from_now(std::max(pause, error.retry_after()));
        const bool is_first = !deadline;
        if (is_first) deadline = seconds_from_now(patience_);
        if (next > *deadline) throw;
        if (is_first) warn_(fmt::format("{}; trying again for {} s", error.what(), patience_));
        std::this_thread::sleep_until(next);
      }
    }
  }

  Tracker* tracker_;
  double patience_;
  Warn warn_;
  TrackerReport report_;
  std::size_t values_ = 0;
};

}  // namespace torchtally::detail
