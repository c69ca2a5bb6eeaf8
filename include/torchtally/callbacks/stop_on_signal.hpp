#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "torchtally/core/callback.hpp"
#include "torchtally/detail/face/device_use.hpp"

namespace torchtally {

///     trainer.add_callback(signals);
///     trainer.train();
///     if (auto number = signals.received()) return 128 + *number;
///
/// On SIGTERM, SIGINT, SIGUSR1 or SIGHUP, the run finishes its step or evaluation and ends as killed, so that a resume
/// goes on. It asks for a save first, unless the step has one or there is no `output_dir`. A second SIGINT ends the
/// process at once. A SIGHUP that is ignored, as under nohup, stays ignored. Without POSIX signals, the callback does
/// nothing.
class StopOnSignal : public Callback, public detail::HostOnly {
 public:
  /// No handler is installed until a run begins.
  StopOnSignal() = default;
  /// A move copies too, so that a callback that was moved into a run can still be asked for received().
  StopOnSignal(const StopOnSignal&) = default;
  StopOnSignal& operator=(const StopOnSignal&) = default;

  /// The number of the signal that came during the last run, if any did. All copies give the same answer.
  [[nodiscard]] std::optional<int> received() const;

  /// Installs the handlers. The previous handlers come back when the run is over, however it ends.
  void on_train_begin(Context& ctx) override;
  /// Each of these four hooks interrupts the run if a signal has come, with a `stop_reason` such as "signal SIGTERM".
  void on_step_end(Context& ctx) override;
  void on_evaluate(Context& ctx) override;
  void on_save(Context& ctx) override;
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
