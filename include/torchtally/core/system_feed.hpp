#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "torchtally/detail/delivery/publisher.hpp"
#include "torchtally/detail/figures/logs_access.hpp"
#include "torchtally/detail/support/warnings.hpp"
#include "torchtally/detail/time/pulse.hpp"

namespace torchtally {

class Run;

/// Lets a background thread add system records and warnings to a run. It may outlive the run, and then does nothing.
class SystemFeed {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  SystemFeed(std::shared_ptr<detail::Publisher> publisher, std::shared_ptr<detail::Warnings> warnings,
             std::shared_ptr<const detail::Pulse> pulse)
      : publisher_(std::move(publisher)), warnings_(std::move(warnings)), pulse_(std::move(pulse)) {}

  /// A sample taken before the run began gets a negative time.
  void publish(Logs logs, TimePoint taken = std::chrono::steady_clock::now()) const {
    detail::LogsAccess::resolve(logs, 0);
    const double time = runtime_at_start_ + std::chrono::duration<double>(taken - start_).count();
    publisher_->publish({RecordKind::system, step_.load(std::memory_order_relaxed), time, std::move(logs)});
  }

  void warn(const std::string& message) const { warnings_->add(message); }

  [[nodiscard]] Activity activity() const { return pulse_->read(step_.load(std::memory_order_relaxed)); }

  /// False once the run has ended, in whatever way.
  [[nodiscard]] bool is_open() const { return !publisher_->closed(); }

 private:
  friend class Run;
  std::shared_ptr<detail::Publisher> publisher_;
  std::shared_ptr<detail::Warnings> warnings_;
  std::shared_ptr<const detail::Pulse> pulse_;
  TimePoint start_;
  double runtime_at_start_ = 0;
  std::atomic<std::int64_t> step_ = 0;
};

}  // namespace torchtally
