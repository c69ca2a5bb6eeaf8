#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "torchtally/core/callback.hpp"
#include "torchtally/detail/face/device_use.hpp"

namespace torchtally {

/// Interrupts the run on SIGTERM, SIGINT, SIGUSR1 or SIGHUP, so that it can be resumed.
///
///     trainer.add_callback(signals);
///     trainer.train();
///     if (auto number = signals.received()) return 128 + *number;
///
/// The run finishes its step or evaluation, and ends as killed. The callback asks for a checkpoint first, unless the
/// step has a checkpoint or there is no `output_dir`. A second SIGINT ends the process at once. A SIGHUP that is
/// ignored, as under nohup, stays ignored. Without POSIX signals, the callback does nothing.
class StopOnSignal : public Callback, public detail::HostOnly {
 public:
  /// No handler is installed until a run begins.
  StopOnSignal() = default;
  /// The copy shares received() with the original. A move copies too, so you can still ask a callback that was moved
  /// into a run.
  StopOnSignal(const StopOnSignal&) = default;
  /// Makes this callback share received() with another.
  StopOnSignal& operator=(const StopOnSignal&) = default;

  /// The number of the signal that came during the last run, if any did. All copies give the same answer.
  [[nodiscard]] std::optional<int> received() const;

  /// Installs the handlers. The previous handlers come back when the run is over, however it ends.
  void on_train_begin(Context& ctx) override;
  /// Interrupts the run if a signal has come, with a `stop_reason` such as "signal SIGTERM".
  void on_step_end(Context& ctx) override;
  /// Interrupts the run if a signal has come during the evaluation.
  void on_evaluate(Context& ctx) override;
  /// Interrupts the run if a signal has come during the save.
  void on_save(Context& ctx) override;
  /// Interrupts the run if a signal has come by the end of the epoch.
  void on_epoch_end(Context& ctx) override;

  /// Gives "StopOnSignal".
  [[nodiscard]] std::string name() const override;

 private:
  class Listener;

  void check(Context& ctx) const;

  std::shared_ptr<std::atomic<int>> received_ = std::make_shared<std::atomic<int>>(0);
  std::weak_ptr<Listener> listener_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/callbacks/stop_on_signal.ipp"
#endif
