#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "torchtally/callbacks/detail/interruption.hpp"
#include "torchtally/core/callback.hpp"
#include "torchtally/detail/support/os/signals.hpp"

namespace torchtally {

/// On SIGTERM, SIGINT or SIGUSR1, the run finishes its step, saves, and ends as killed. A second SIGINT ends the
/// process at once. The previous handlers come back when the run is over, however it ends.
class StopOnSignal : public Callback {
 public:
  StopOnSignal() = default;
  // A move copies, so that one that was moved into a run can still be asked.
  StopOnSignal(const StopOnSignal&) = default;
  StopOnSignal& operator=(const StopOnSignal&) = default;

  /// The number of the signal that came during the last run. Copies share it.
  [[nodiscard]] std::optional<int> received() const {
    const int number = *received_;
    return number != 0 ? std::optional{number} : std::nullopt;
  }

  void on_train_begin(Context& ctx) override {
    *received_ = 0;
    const auto listener = std::make_shared<Listener>(received_);
    ctx.hold_until_over(listener);
    listener_ = listener;
  }

  void on_step_end(Context& ctx) override { check(ctx); }
  void on_evaluate(Context& ctx) override { check(ctx); }
  void on_save(Context& ctx) override { check(ctx); }
  void on_epoch_end(Context& ctx) override { check(ctx); }

  [[nodiscard]] std::string name() const override { return "StopOnSignal"; }

 private:
  class Listener {
   public:
    explicit Listener(std::shared_ptr<std::atomic<int>> received) : received_(std::move(received)) {}
    Listener(const Listener&) = delete;
    Listener& operator=(const Listener&) = delete;
    ~Listener() { look(); }  // For one that came too late to stop anything.

    std::optional<detail::platform::Signal> look() {
      if (!first_) first_ = catcher_.caught();
      if (first_) *received_ = first_->number;
      return first_;
    }

   private:
    std::shared_ptr<std::atomic<int>> received_;
    detail::platform::SignalCatcher catcher_;
    std::optional<detail::platform::Signal> first_;
  };

  void check(Context& ctx) const {
    const auto listener = listener_.lock();
    if (const auto signal = listener ? listener->look() : std::nullopt) {
      detail::interrupt(ctx, "signal " + std::string{signal->name});
    }
  }

  std::shared_ptr<std::atomic<int>> received_ = std::make_shared<std::atomic<int>>(0);
  std::weak_ptr<Listener> listener_;
};

}  // namespace torchtally
