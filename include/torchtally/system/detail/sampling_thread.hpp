#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/core/logs.hpp"
#include "torchtally/core/system_feed.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/os/process.hpp"
#include "torchtally/system/detail/sample_statistics.hpp"
#include "torchtally/system/detail/system_reader.hpp"

namespace torchtally::detail {

/// Samples in the background for one run, perhaps from before it begins. The owner touches the thread's data only
/// while the thread is stopped, so only the request to stop and the statistics need a lock.
class SamplingThread {
 public:
  static constexpr std::size_t most_early_samples = 10'000;

  SamplingThread(double period, SystemSources sources)
      : period_(period), reader_(std::move(sources), std::min(period / 2, 0.1)) {}
  SamplingThread(const SamplingThread&) = delete;
  SamplingThread& operator=(const SamplingThread&) = delete;
  ~SamplingThread() { stop(Request::stop); }

  /// Takes a sample at once, and then one a period. Without a feed, they are kept until a later call brings one.
  void start(SampleTargets targets, std::shared_ptr<SystemFeed> feed = nullptr) {
    stop(Request::stop);
    targets_ = std::move(targets);
    feed_ = std::move(feed);
    request_ = Request::none;
    thread_ = std::thread{[this] { run(); }};
  }

  /// Takes a last sample, and gives the figures over all of them.
  SampleStatistics finish() {
    stop(Request::sample_and_stop);
    return statistics();
  }

  [[nodiscard]] SampleStatistics statistics() {
    const std::scoped_lock lock{mutex_};
    return statistics_;
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;
  enum class Request { none, stop, sample_and_stop };

  static double seconds_of(Clock::time_point time) { return Seconds{time.time_since_epoch()}.count(); }

  void stop(Request request) {
    if (!thread_.joinable()) return;
    {
      const std::scoped_lock lock{mutex_};
      request_ = request;
    }
    requested_.notify_one();
    thread_.join();
  }

  void run() {
    platform::become_background_thread("torchtally-sys");
    double due = seconds_of(Clock::now());
    Request request = Request::none;
    while (request == Request::none) {
      take_sample();
      due += period_;
      // After a stall, skip the samples that were missed, and rest even if a probe takes longer than the period.
      if (const double now = seconds_of(Clock::now()); due < now) due = now + period_;
      request = wait_until(due);
    }
    if (request == Request::sample_and_stop) take_sample();
  }

  /// A Run that is destroyed without end() tells nobody, so a long wait looks at the feed once a second.
  Request wait_until(double due) {
    while (!feed_ || feed_->is_open()) {
      std::unique_lock lock{mutex_};
      const double left = due - seconds_of(Clock::now());
      if (request_ != Request::none || left <= 0) return request_;
      requested_.wait_for(lock, Seconds{std::min(left, 1.0)});
    }
    return Request::stop;
  }

  void take_sample() {
    const auto now = Clock::now();
    Sample sample{.time = seconds_of(now)};
    try {
      reader_.read(sample, targets_);
      {
        const std::scoped_lock lock{mutex_};
        statistics_.add(sample);
      }
      Logs logs;
      for (const auto& [key, value] : sample.values) logs[key] = value;
      if (!logs.empty()) unsent_.emplace_back(now, std::move(logs));
      if (!feed_ && unsent_.size() > most_early_samples) unsent_.pop_front();
      while (feed_ && !unsent_.empty()) {
        auto [taken, oldest] = std::move(unsent_.front());
        unsent_.pop_front();
        feed_->publish(std::move(oldest), taken);
      }
    } catch (...) {
      sample.lack("a sample", message_of(std::current_exception()));
    }
    report(sample.gaps);
  }

  /// Once for each metric, however often it fails and whatever the reason is then.
  void report(const std::vector<Sample::Gap>& gaps) {
    for (const auto& [metrics, reason] : gaps) {
      if (!reported_.insert(metrics).second) continue;
      unsent_warnings_.push_back(fmt::format("[SystemSampler] leaving out {}: {}", metrics, reason));
    }
    if (!feed_) return;
    for (const std::string& warning : std::exchange(unsent_warnings_, {})) feed_->warn(warning);
  }

  double period_;
  SystemReader reader_;
  SampleTargets targets_;
  std::shared_ptr<SystemFeed> feed_;
  SampleStatistics statistics_;
  std::deque<std::pair<Clock::time_point, Logs>> unsent_;
  std::vector<std::string> unsent_warnings_;
  std::set<std::string> reported_;

  std::mutex mutex_;
  std::condition_variable requested_;
  Request request_ = Request::none;
  std::thread thread_;
};

}  // namespace torchtally::detail
