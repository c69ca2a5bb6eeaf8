#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "torchtally/callbacks/detail/interruption.hpp"
#include "torchtally/callbacks/stop_on_signal.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/services.hpp"
#include "torchtally/detail/support/os/signals.hpp"

namespace torchtally {

class StopOnSignal::Listener {
 public:
  explicit Listener(std::shared_ptr<std::atomic<int>> received) : received_(std::move(received)) {}
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() { look(); }  // For a signal that came too late to stop anything.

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

TORCHTALLY_INLINE std::optional<int> StopOnSignal::received() const {
  const int number = *received_;
  return number != 0 ? std::optional{number} : std::nullopt;
}

TORCHTALLY_INLINE void StopOnSignal::on_train_begin(Context& ctx) {
  *received_ = 0;
  const auto listener = std::make_shared<Listener>(received_);
  detail::services_of(ctx).hold_until_saved(listener);
  listener_ = listener;
}

TORCHTALLY_INLINE void StopOnSignal::on_step_end(Context& ctx) { check(ctx); }

TORCHTALLY_INLINE void StopOnSignal::on_evaluate(Context& ctx) { check(ctx); }

TORCHTALLY_INLINE void StopOnSignal::on_save(Context& ctx) { check(ctx); }

TORCHTALLY_INLINE void StopOnSignal::on_epoch_end(Context& ctx) { check(ctx); }

TORCHTALLY_INLINE std::string StopOnSignal::name() const { return "StopOnSignal"; }

TORCHTALLY_INLINE void StopOnSignal::check(Context& ctx) const {
  const auto listener = listener_.lock();
  if (const auto signal = listener ? listener->look() : std::nullopt) {
    detail::interrupt(ctx, "signal " + std::string{signal->name});
  }
}

}  // namespace torchtally
