#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <utility>

#include "torchtally/core/error.hpp"
#include "torchtally/core/tracker.hpp"
#include "torchtally/detail/delivery/partly_refused.hpp"
#include "torchtally/detail/delivery/record_queue.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/clock.hpp"

namespace torchtally::detail {

/// The trackers that a thread is serving. One that an earlier run left behind must not be entered by the next.
class BusyTrackers {
 public:
  static BusyTrackers& instance() {
    static auto* const all = new BusyTrackers;  // Never destroyed: a thread left behind may outlive main().
    return *all;
  }

  bool claim(const Tracker* tracker) {
    const std::scoped_lock lock{mutex_};
    return busy_.insert(tracker).second;
  }
  void release(const Tracker* tracker) {
    const std::scoped_lock lock{mutex_};
    busy_.erase(tracker);
  }

 private:
  std::mutex mutex_;
  std::set<const Tracker*> busy_;
};

/// What a tracker's thread does, and all that it touches, so that the thread can be left behind.
class TrackerWorker {
 public:
  TrackerWorker(std::shared_ptr<Tracker> tracker, std::string name, RunInfo run, const Delivery& delivery)
      : tracker_(std::move(tracker)),
        name_(std::move(name)),
        run_(std::move(run)),
        delivery_(delivery),
        queue_(delivery) {
    run_.abandoned = [flag = abandoned_] { return flag->load(); };
  }

  void serve() noexcept {
    try {
      if (claim_tracker()) feed_tracker();
    } catch (...) {  // NOLINT(bugprone-empty-catch): out of memory. The report shows what was not delivered.
    }
    if (claimed_) BusyTrackers::instance().release(tracker_.get());
    queue_.set_failing(true);
    const std::scoped_lock lock{mutex_};
    done_ = true;
    changed_.notify_all();
  }

  /// Records get the first four fifths of the time, so that a backlog does not cost the final status.
  void start_closing(RunStatus status, double timeout) {
    {
      const std::scoped_lock lock{mutex_};
      const double for_records = timeout - std::min(timeout / 5, 2.0);
      closing_ = {.status = status,
                  .records_until = seconds_from_now(delivery_.local ? local_patience : for_records),
                  .deadline = seconds_from_now(timeout)};
      patient_until_ = seconds_from_now(local_patience);
      changed_.notify_all();
    }
    queue_.close();
  }

  /// Returns when the thread is done, or at the deadline. After that the tracker gets no further call.
  void wait_for_deadline() {
    std::unique_lock lock{mutex_};
    while (!done_ && std::chrono::steady_clock::now() < deadline()) changed_.wait_until(lock, deadline());
    if (!done_) *abandoned_ = true;
    changed_.notify_all();
  }

  bool is_done_by(SteadyTime time) {
    std::unique_lock lock{mutex_};
    return changed_.wait_until(lock, time, [this] { return done_; });
  }

  [[nodiscard]] bool is_local() const { return delivery_.local; }
  RecordQueue& queue() { return queue_; }
  [[nodiscard]] std::int64_t delivered() const { return delivered_; }
  [[nodiscard]] bool ended() const { return ended_; }

 private:
  /// Seconds that closing waits for a local tracker's next sign of progress, whatever the deadline.
  static constexpr double local_patience = 1;

  struct Closing {
    RunStatus status;
    SteadyTime records_until;
    SteadyTime deadline;
  };

  [[nodiscard]] SteadyTime deadline() const {
    return delivery_.local ? std::max(closing_->deadline, patient_until_) : closing_->deadline;
  }

  bool claim_tracker() {
    for (bool told = false; !BusyTrackers::instance().claim(tracker_.get()); told = true) {
      if (!told) warn("it is still busy with an earlier run; records wait for it");
      queue_.set_failing(true);
      if (*abandoned_) return false;
      std::this_thread::sleep_for(std::chrono::milliseconds{20});
    }
    queue_.set_failing(false);
    claimed_ = true;
    return true;
  }

  void feed_tracker() {
    if (!attempt([this] { tracker_->begin(run_); })) return;
    while (const auto batch = queue_.pop()) {
      if (out_of_time()) break;
      if (batch->empty()) {
        attempt([this] { tracker_->flush(); }, Retry::never);
      } else {
        deliver(*batch);
      }
    }
    std::unique_lock lock{mutex_};
    const RunStatus status = closing_->status;
    if (!delivery_.local) closing_->records_until = closing_->deadline;
    lock.unlock();
    ended_ = attempt([&] { tracker_->end(status); });
  }

  void deliver(const RecordQueue::Batch& batch) {
    std::int64_t written = 0;
    for (const auto& record : batch) {
      if (!delivery_.buffered && out_of_time()) break;
      if (!attempt([&] { tracker_->write(*record); })) continue;
      ++written;
      if (!delivery_.buffered) ++delivered_;
    }
    if (*abandoned_) return;
    if (!delivery_.buffered) delivered_ -= written;  // In doubt until flush() returns.
    attempt([&] {
      try {
        tracker_->flush();
      } catch (const PartlyRefused& refusal) {
        written -= static_cast<std::int64_t>(refusal.records());
        warn(refusal.what());
      }
      delivered_ += written;
    });
  }

  enum class Retry : std::uint8_t { never, while_there_is_time };

  template <class Call>
  bool attempt(const Call& call, Retry retry = Retry::while_there_is_time) {
    constexpr double longest_pause = 10;
    for (double pause = 0.05; !*abandoned_; pause = std::min(2 * pause, longest_pause)) {
      double retry_after = 0;
      try {
        call();
        note_progress();
        return true;
      } catch (const TrackerUnavailable& error) {
        if (!failing_) {
          failing_ = true;
          queue_.set_failing(true);
          warn(fmt::format("{}; records are kept, and it is tried again", error.what()));
        }
        retry_after = error.retry_after();
      } catch (...) {
        warn(message_of(std::current_exception()));
        return false;
      }
      if (retry == Retry::never || !wait_to_retry(pause, retry_after)) return false;
    }
    return false;
  }

  void note_progress() {
    if (failing_) queue_.set_failing(false);
    failing_ = false;
    if (!delivery_.local) return;
    const std::scoped_lock lock{mutex_};
    if (closing_) closing_->records_until = patient_until_ = seconds_from_now(local_patience);
  }

  /// False if there is no time for another try.
  bool wait_to_retry(double pause, double retry_after) {
    constexpr double longest_pause_in_closing = 0.25;
    // Jobs that lost the same server should not all come back at once.
    const double spread = std::uniform_real_distribution{0.75, 1.25}(random_);
    const SteadyTime earliest = seconds_from_now(retry_after);
    std::unique_lock lock{mutex_};
    const double seconds = closing_ ? std::min(pause, longest_pause_in_closing) : pause * spread;
    const SteadyTime next = std::max(earliest, seconds_from_now(seconds));
    if (!closing_ && !changed_.wait_until(lock, next, [this] { return closing_.has_value(); })) return true;
    const SteadyTime soon = std::max(earliest, std::min(next, seconds_from_now(longest_pause_in_closing)));
    if (soon >= closing_->records_until) {
      closing_->records_until = {};
      return false;
    }
    return !changed_.wait_until(lock, soon, [this] { return abandoned_->load(); });
  }

  bool out_of_time() {
    const std::scoped_lock lock{mutex_};
    if (*abandoned_ || !closing_) return *abandoned_;
    return (failing_ || !delivery_.local) && std::chrono::steady_clock::now() >= closing_->records_until;
  }

  /// A tracker that fails on every record must not crowd out the run's other warnings.
  void warn(const std::string& message) {
    constexpr std::size_t most = 5;
    if (*abandoned_ || warned_.size() == most || !warned_.insert(message).second) return;
    run_.warn(printable(message.starts_with("[" + name_ + "] ") ? message : fmt::format("[{}] {}", name_, message)));
  }

  std::shared_ptr<Tracker> tracker_;
  std::string name_;
  RunInfo run_;
  Delivery delivery_;
  RecordQueue queue_;
  std::atomic<std::int64_t> delivered_ = 0;
  std::atomic<bool> ended_ = false;
  std::shared_ptr<std::atomic<bool>> abandoned_ = std::make_shared<std::atomic<bool>>(false);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Closing> closing_;
  SteadyTime patient_until_;
  bool done_ = false;

  // The thread's own.
  std::minstd_rand random_{std::random_device{}()};
  std::set<std::string> warned_;
  bool claimed_ = false;
  bool failing_ = false;
};

}  // namespace torchtally::detail
