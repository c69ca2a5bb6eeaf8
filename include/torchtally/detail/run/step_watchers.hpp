#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "torchtally/core/context.hpp"
#include "torchtally/detail/face/services.hpp"
#include "torchtally/detail/face/step_watch.hpp"

namespace torchtally::detail {

/// Calls each StepWatcher in the steps that it asks for, and books its time.
class StepWatchers {
 public:
  void add(std::shared_ptr<StepWatcher> watcher) { all_.push_back(std::move(watcher)); }

  void clear() {
    watching_.clear();
    all_.clear();
  }

  void begin_step(Context& ctx) {
    watching_.clear();
    for (const auto& watcher : all_) {
      if (watcher->next_step <= ctx.state.global_step + 1) watching_.push_back(watcher.get());
    }
    // The kernels of a captured step do not run, so there is nothing to watch.
    if (!watching_.empty() && ctx.device.is_capturing()) watching_.clear();
    tell_early(&StepWatcher::begin_step, ctx);
  }

  void end_micro_batch(Context& ctx) const { tell_early(&StepWatcher::end_micro_batch, ctx); }

  void end_step(Context& ctx) const {
    for (StepWatcher* watcher : watching_) tell(*watcher, &StepWatcher::end_step, ctx);
  }

  void catch_up(Context& ctx) const {
    for (const auto& watcher : all_) watcher->catch_up(ctx);
  }

 private:
  using Event = void (StepWatcher::*)(Context&) noexcept;

  static void tell(StepWatcher& watcher, Event event, Context& ctx) {
    const TimeScope scope = services_of(ctx).time_callback(watcher.account);
    (watcher.*event)(ctx);
  }

  void tell_early(Event event, Context& ctx) const {
    for (StepWatcher* watcher : watching_) {
      if (!watcher->wants_only_the_end) tell(*watcher, event, ctx);
    }
  }

  std::vector<std::shared_ptr<StepWatcher>> all_;
  std::vector<StepWatcher*> watching_;  // Those of the current step.
};

}  // namespace torchtally::detail
