#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "torchtally/core/system_feed.hpp"
#include "torchtally/detail/delivery/publisher.hpp"
#include "torchtally/detail/face/feed_target.hpp"
#include "torchtally/detail/figures/logs_access.hpp"
#include "torchtally/detail/support/warnings.hpp"
#include "torchtally/detail/time/pulse.hpp"

namespace torchtally::detail {

/// The parts of a run that other threads reach, through a SystemFeed. They may outlive the run.
class Feed final : public FeedTarget {
 public:
  Feed(std::shared_ptr<Warnings> warnings, std::shared_ptr<const Pulse> pulse)
      : publisher_(warnings), warnings_(std::move(warnings)), pulse_(std::move(pulse)) {}

  [[nodiscard]] Publisher& publisher() { return publisher_; }

  /// The run's clock starts, and shows `runtime` seconds from earlier attempts.
  void start(double runtime, std::int64_t step) {
    start_ = std::chrono::steady_clock::now();
    runtime_at_start_ = runtime;
    set_step(step);
  }
  void set_step(std::int64_t step) { step_.store(step, std::memory_order_relaxed); }

  void publish(Logs logs, std::chrono::steady_clock::time_point taken) override {
    LogsAccess::resolve(logs, 0);
    const double time = runtime_at_start_ + std::chrono::duration<double>(taken - start_).count();
    publisher_.publish({RecordKind::system, step_.load(std::memory_order_relaxed), time, std::move(logs)});
  }
  void warn(const std::string& message) override { warnings_->add(message); }
  void alert(const std::string& message) override { warnings_->alert(message); }
  [[nodiscard]] Activity activity() const override { return pulse_->read(step_.load(std::memory_order_relaxed)); }
  [[nodiscard]] bool is_open() const override { return !publisher_.closed(); }

 private:
  Publisher publisher_;
  std::shared_ptr<Warnings> warnings_;
  std::shared_ptr<const Pulse> pulse_;
  std::chrono::steady_clock::time_point start_;
  double runtime_at_start_ = 0;
  std::atomic<std::int64_t> step_ = 0;
};

}  // namespace torchtally::detail
