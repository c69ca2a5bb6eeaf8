#pragma once

#include <c10/core/impl/VirtualGuardImpl.h>
#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <utility>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/terminal.hpp"
#include "torchtally/torch/detail/device/capture.hpp"
#include "torchtally/torch/detail/ranks/rank_pulse.hpp"

namespace torchtally::detail {

/// Aborts NCCL when one of its collectives can no longer end.
///
/// Such a collective blocks its stream, and with it any thread that waits for the device, so this takes a thread of its
/// own. c10d's watchdog would end the whole process instead. The abort leaves garbage in the tensors.
class CollectiveWatch {
 public:
  /// `backend` must outlive this object. `pulse` may be null.
  CollectiveWatch(c10d::Backend& backend, c10::Device device, std::shared_ptr<const RankPulse> pulse)
      : backend_(&backend), device_(device), pulse_(std::move(pulse)) {
    thread_ = std::jthread{[this](const std::stop_token& stop) { run(stop); }};
  }

  void follow(c10::intrusive_ptr<c10d::Work> work) {
    if (is_capturing_on(device_)) return;  // It has not started, and its event cannot be asked.
    const std::scoped_lock lock{mutex_};
    under_way_.push_back({std::move(work), std::chrono::steady_clock::now()});
    changed_.notify_all();
  }

  /// From now on, a collective gets only a moment to end. That is enough if the other ranks are well.
  void lose_patience() noexcept { is_impatient_ = true; }

  /// Only the first call does anything.
  void abort(const std::string& reason) noexcept {
    std::call_once(aborted_, [&] {
      set_failure(reason);  // First, so that a thread which the abort frees finds it.
      try {
        backend_->abort();
      } catch (const std::exception& error) {
        print_warning(fmt::format("[C10dGroup] the backend did not abort: {}", error.what()));
      }
    });
  }

  /// Why the backend was aborted.
  [[nodiscard]] std::optional<std::string> failure() const {
    const std::scoped_lock lock{mutex_};
    return failure_;
  }

  /// Returns once every collective has ended or is being aborted.
  void wait_for_all() {
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [this] { return under_way_.empty() || failure_; });
  }

 private:
  static constexpr std::chrono::milliseconds poll_interval{10};
  static constexpr std::chrono::seconds grace{2};

  struct Collective {
    c10::intrusive_ptr<c10d::Work> work;
    SteadyTime start;
  };

  void set_failure(const std::string& reason) {
    const std::scoped_lock lock{mutex_};
    failure_ = reason;
    changed_.notify_all();
  }

  /// A stream runs its collectives in order, so only the oldest is asked.
  void run(const std::stop_token& stop) {
    while (const std::optional<Collective> oldest = next(stop)) {
      if (const std::optional<std::string> reason = trouble_with(*oldest, stop)) {
        abort(*reason);
        return;
      }
      const std::scoped_lock lock{mutex_};
      under_way_.pop_front();
      changed_.notify_all();
    }
  }

  std::optional<Collective> next(const std::stop_token& stop) {
    std::unique_lock lock{mutex_};
    changed_.wait(lock, stop, [this] { return !under_way_.empty(); });
    if (stop.stop_requested() || failure_) return std::nullopt;
    return under_way_.front();
  }

  /// Waits until the collective has ended, or must be given up.
  std::optional<std::string> trouble_with(const Collective& collective, const std::stop_token& stop) {
    try {
      c10::impl::VirtualGuardImpl{device_.type()}.setDevice(device_);
      work_beside_captures();
      std::this_thread::sleep_until(collective.start + poll_interval);  // Most have ended by then.
      SteadyTime last_calm = std::chrono::steady_clock::now();
      while (!collective.work->isCompleted() && !stop.stop_requested()) {
        const SteadyTime now = std::chrono::steady_clock::now();
        const std::optional<std::string> loss = pulse_ ? pulse_->loss() : std::nullopt;
        if (!loss && !is_impatient_) last_calm = now;
        if (now - last_calm > grace) return loss.value_or("this rank has failed");
        if (now - collective.start > just_short_of(timeout_)) {
          return fmt::format("a collective did not end within {:g} s", std::chrono::duration<double>{timeout_}.count());
        }
        std::this_thread::sleep_for(poll_interval);
      }
      if (const std::exception_ptr error = collective.work->exception()) return message_of(error);
      return std::nullopt;
    } catch (const std::exception& error) {
      return error.what();
    }
  }

  /// So as to come before c10d's watchdog.
  static std::chrono::milliseconds just_short_of(std::chrono::milliseconds timeout) {
    return timeout - std::min(timeout / 4, std::chrono::milliseconds{500});
  }

  c10d::Backend* backend_;
  c10::Device device_;
  std::shared_ptr<const RankPulse> pulse_;
  std::chrono::milliseconds timeout_ = backend_->getBackendOptions()->timeout;
  std::atomic<bool> is_impatient_ = false;
  std::once_flag aborted_;
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Collective> under_way_;
  std::optional<std::string> failure_;
  std::jthread thread_;  // Last, as it uses the others.
};

}  // namespace torchtally::detail
