#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "torchtally/detail/delivery/tracker_worker.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/media/media.hpp"
#include "torchtally/detail/support/clock.hpp"

namespace torchtally::detail {

/// Runs one tracker on a thread of its own, behind a bounded queue. One thread at a time may use it.
class TrackerChannel {
 public:
  TrackerChannel(const std::shared_ptr<Tracker>& tracker, std::string name, const RunInfo& run)
      : name_(std::move(name)),
        warn_(run.warn),
        worker_(std::make_shared<TrackerWorker>(tracker, name_, run, tracker->delivery())),
        thread_([worker = worker_] { worker->serve(); }) {}
  TrackerChannel(const TrackerChannel&) = delete;
  TrackerChannel& operator=(const TrackerChannel&) = delete;
  ~TrackerChannel() {
    if (!thread_.joinable()) return;
    worker_->start_closing(RunStatus::failed, 0);
    worker_->wait_for_deadline();
    thread_.detach();
  }

  /// Only a local tracker gets the media. They would push records out of any other's queue.
  void send(const std::shared_ptr<const Record>& whole) {
    const std::shared_ptr<const Record> record = worker_->is_local() ? whole : without_media(whole);
    ++sent_;
    RecordQueue::Push outcome = worker_->queue().push(record);
    for (; outcome == RecordQueue::Push::must_wait; outcome = worker_->queue().push(record)) {
      if (thread_.get_id() == std::this_thread::get_id()) return;  // The tracker would wait for itself.
      warn("its queue is full, so training waits for it");
      worker_->queue().wait_for_room();
    }
    if (outcome == RecordQueue::Push::dropped_oldest) warn("its queue is full, so its oldest records are dropped");
  }

  /// A function for any thread, which waits until a local tracker has flushed what has been sent by now.
  [[nodiscard]] std::function<void()> barrier() const {
    if (!worker_->is_local()) return [] {};
    return [worker = worker_, sent = sent_, warn = warn_, name = printable(name_)] {
      constexpr double patience = 5;
      if (worker->queue().wait_until_settled(sent, patience)) return;
      warn(fmt::format("[{}] it is failing or stuck, so a checkpoint does not wait for its records", name));
    };
  }

  /// Closes all at once, so that they share the one deadline, `timeout` seconds from now.
  static std::vector<TrackerReport> close(const std::vector<std::shared_ptr<TrackerChannel>>& channels,
                                          RunStatus status, double timeout) {
    constexpr double time_to_give_up = 0.15;
    for (const auto& channel : channels) channel->worker_->start_closing(status, timeout);
    for (const auto& channel : channels) channel->worker_->wait_for_deadline();
    const SteadyTime last_moment = seconds_from_now(time_to_give_up);
    std::vector<TrackerReport> reports;
    reports.reserve(channels.size());
    for (const auto& channel : channels) reports.push_back(channel->finish(last_moment));
    return reports;
  }

 private:
  TrackerReport finish(SteadyTime last_moment) {
    if (worker_->is_done_by(last_moment)) {
      thread_.join();
    } else {
      thread_.detach();
      warn("it did not return by the closing deadline, and is left behind");
    }
    worker_->queue().clear();
    const std::int64_t delivered = worker_->delivered();
    TrackerReport report{
        .name = name_, .delivered = delivered, .undelivered = sent_ - delivered, .ended = worker_->ended()};
    if (report.undelivered > 0) {
      warn(fmt::format("{} of {} records were not delivered{}", report.undelivered, sent_,
                       report.ended ? "" : ", nor was the final status"));
    } else if (!report.ended) {
      warn("the final status was not delivered");
    }
    return report;
  }

  void warn(std::string_view message) const { warn_(fmt::format("[{}] {}", printable(name_), message)); }

  std::string name_;
  std::function<void(const std::string&)> warn_;
  std::int64_t sent_ = 0;
  std::shared_ptr<TrackerWorker> worker_;
  std::thread thread_;
};

}  // namespace torchtally::detail
