#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

#include "torchtally/callbacks/watchdog.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/face/services.hpp"
#include "torchtally/detail/support/os/process.hpp"
#include "torchtally/detail/support/stderr_queue.hpp"

namespace torchtally {

namespace detail {

class WatchdogThread {
 public:
  WatchdogThread(WatchdogOptions options, std::shared_ptr<const SystemFeed> feed)
      : options_(std::move(options)), feed_(std::move(feed)), thread_([this] { watch(); }) {}
  WatchdogThread(const WatchdogThread&) = delete;
  WatchdogThread& operator=(const WatchdogThread&) = delete;
  ~WatchdogThread() {
    {
      const std::scoped_lock lock{mutex_};
      stopping_ = true;
    }
    stop_.notify_one();
    thread_.join();
  }

 private:
  /// It counts its looks and not the time, so that a process that was suspended is not taken for hung.
  void watch() {
    platform::become_background_thread("torchtally-dog");
    const double looks_allowed = std::max(10.0, std::ceil(options_.timeout));
    std::uint64_t changes = 0;
    double looks = 0;
    bool reported = false;
    while (rest(options_.timeout / looks_allowed) && feed_->is_open()) {
      if (reported) StderrQueue::of_process().send();  // The thread that would send the rest of the report hangs.
      const Activity activity = feed_->activity();
      if (activity.changes != changes) {
        changes = activity.changes;
        looks = 0;
        reported = false;
        continue;
      }
      ++looks;
      if (looks >= looks_allowed && !reported) {
        reported = true;
        report(activity);
      }
    }
  }

  /// False once it is asked to stop.
  bool rest(double seconds) {
    std::unique_lock lock{mutex_};
    return !stop_.wait_for(lock, std::chrono::duration<double>{seconds}, [this] { return stopping_; });
  }

  void report(const Activity& hung) const {
    alert(*feed_, fmt::format("[Watchdog] the phase '{}' has not moved for {} s, with {} steps done", hung.phase,
                              options_.timeout, hung.step));
    try {
      if (options_.on_hang) options_.on_hang(hung);
    } catch (...) {
      alert(*feed_, "[Watchdog] on_hang failed: " + message_of(std::current_exception()));
    }
    if (!options_.abort) return;
    StderrQueue::of_process().finish();
    std::abort();
  }

  WatchdogOptions options_;
  std::shared_ptr<const SystemFeed> feed_;
  std::mutex mutex_;
  std::condition_variable stop_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace detail

TORCHTALLY_INLINE Watchdog::Watchdog(WatchdogOptions options) : options_(std::move(options)) {
  constexpr double shortest_timeout = 0.01;
  if (!detail::is_finite(options_.timeout) || options_.timeout < shortest_timeout) {
    detail::fail("Watchdog", "timeout must be a finite number of seconds, at least {}, got {}", shortest_timeout,
                 options_.timeout);
  }
}

TORCHTALLY_INLINE void Watchdog::on_train_begin(Context& ctx) {
  try {
    ctx.hold_until_over(std::make_shared<detail::WatchdogThread>(options_, ctx.system_feed()));
  } catch (const std::system_error& error) {
    ctx.warn(std::string{"[Watchdog] cannot start its thread: "} + error.what());
  }
}

TORCHTALLY_INLINE std::string Watchdog::name() const { return "Watchdog"; }

}  // namespace torchtally
