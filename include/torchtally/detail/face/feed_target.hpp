#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "torchtally/core/logs.hpp"

namespace torchtally {

struct Activity;
class SystemFeed;

namespace detail {

/// What stands behind a SystemFeed. Any thread may call it.
class FeedTarget {
 public:
  virtual ~FeedTarget() = default;
  virtual void publish(Logs logs, std::chrono::steady_clock::time_point taken) = 0;
  virtual void warn(const std::string& message) = 0;
  virtual void alert(const std::string& message) = 0;
  [[nodiscard]] virtual Activity activity() const = 0;
  [[nodiscard]] virtual bool is_open() const = 0;

  /// These two are defined with SystemFeed.
  static std::shared_ptr<SystemFeed> feed_for(std::shared_ptr<FeedTarget> target);
  static void alert_through(const SystemFeed& feed, const std::string& message);
};

}  // namespace detail
}  // namespace torchtally
