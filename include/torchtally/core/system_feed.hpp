#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "torchtally/core/output_folder.hpp"
#include "torchtally/core/train_output.hpp"

namespace torchtally {
namespace detail {
class FeedTarget;
}  // namespace detail

/// What the training thread is doing, as another thread sees it.
struct Activity {
  /// A phase, a part of one such as "step.backward" or "callbacks.Mfu", or named work. Between steps it is "data".
  std::string phase{};
  std::int64_t step = 0;      ///< The steps done.
  std::uint64_t changes = 0;  ///< Rises whenever a phase is entered or left, so it stands still while the run hangs.
};

/// Lets any thread add system records and warnings to a run. Context::system_feed() gives one. A feed may outlive its
/// run, and then does nothing.
class SystemFeed {
 public:
  /// A moment on the steady clock.
  using TimePoint = std::chrono::steady_clock::time_point;

  SystemFeed(const SystemFeed&) = delete;
  SystemFeed& operator=(const SystemFeed&) = delete;

  /// Publishes a system record. A reading that was taken before the run began gets a negative time.
  void publish(Logs logs, TimePoint taken = std::chrono::steady_clock::now()) const;
  /// Adds a warning, as Context::warn() does.
  void warn(const std::string& message) const;
  /// What the training thread is doing at this moment.
  [[nodiscard]] Activity activity() const;
  /// False once the run has ended, in whatever way.
  [[nodiscard]] bool is_open() const;

 private:
  friend class detail::FeedTarget;
  explicit SystemFeed(std::shared_ptr<detail::FeedTarget> target);
  std::shared_ptr<detail::FeedTarget> target_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/system_feed.ipp"
#endif
