#pragma once

#include <functional>
#include <string>

#include "torchtally/core/callback.hpp"
#include "torchtally/core/system_feed.hpp"

namespace torchtally {

/// When Watchdog takes a run for hung, and what it does then.
struct WatchdogOptions {
  /// The seconds that one phase may last, finite and at least 0.01. A whole evaluation is one phase. Time for which
  /// the process was suspended does not count.
  double timeout = 600;
  /// Whether to call std::abort() after the report and `on_hang`, so that a scheduler can start the job again.
  bool abort = false;
  /// Called after the report, on the watchdog's thread. What it throws becomes a warning.
  std::function<void(const Activity& hung)> on_hang{};
};

/// Reports, from a thread of its own, that the training thread has stayed in one phase for too long, and names the
/// phase.
///
///     trainer.add_callback(tt::Watchdog{{.timeout = 900}});
///
/// Each hang is reported once, as a warning that gets through even after the run's limit on warnings.
class Watchdog : public Callback {
 public:
  /// Throws an InputError if `timeout` is out of range.
  explicit Watchdog(WatchdogOptions options = {});

  /// Starts the thread, which watches until the run is over. Warns if the system cannot start a thread.
  void on_train_begin(Context& ctx) override;

  /// Gives "Watchdog".
  [[nodiscard]] std::string name() const override;

 private:
  WatchdogOptions options_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/callbacks/watchdog.ipp"
#endif
