#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <exception>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/callback.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/registrations.hpp"
#include "torchtally/detail/support/warnings.hpp"
#include "torchtally/detail/time/timeline.hpp"

namespace torchtally::detail {

/// The callbacks' saved states by name, in the order of registration.
using CallbackStates = std::vector<std::pair<std::string, nlohmann::json>>;

/// Fires a run's hooks in order, and books each listener's time. Once it has told of an exception, it fires nothing.
class HookCaller {
 public:
  HookCaller(const std::vector<Listener>& listeners, std::shared_ptr<Timeline> timeline)
      : listeners_(&listeners), timeline_(std::move(timeline)) {}

  /// Once no more listeners can be added.
  void start() {
    calls_ = {};
    for (const bool last : {false, true}) {
      for (const Listener& listener : *listeners_) {
        if (last == (listener.callback && listener.callback->fires_last())) add_calls(listener);
      }
    }
  }

  [[nodiscard]] bool has_listeners(Hook hook) const { return !calls_of(hook).empty(); }
  [[nodiscard]] bool has_failed() const { return has_failed_; }

  void fire(Hook hook, Context& ctx) {
    const std::vector<Call>& calls = calls_of(hook);
    if (calls.empty()) return;
    const TimedActivity& first = calls.front().activity;
    const TimeScope scope = Timeline::scope(timeline_, first.account, first.use);
    for (const auto& [listener, activity] : calls) {
      timeline_->change(scope, activity);
      if (has_failed_) return;
      const bool was_stopping = ctx.control.should_stop;
      if (listener->callback) {
        ((*listener->callback).*hook_table.at(static_cast<std::size_t>(hook)).member)(ctx);
      } else {
        listener->function(ctx, nullptr);
      }
      if (ctx.control.should_stop && !was_stopping && ctx.control.stop_reason.empty()) {
        ctx.control.stop_reason = "stopped by " + (listener->callback ? listener->callback->name() : "a lambda");
      }
    }
  }

  /// Every listener is told, even if some throw.
  void fire_exception(Context& ctx, const std::exception_ptr& error, Warnings& warnings) {
    has_failed_ = true;
    for (const Listener& listener : *listeners_) {
      try {
        if (listener.callback) {
          listener.callback->on_exception(ctx, error);
        } else if (listener.hook == Hook::exception) {
          listener.function(ctx, error);
        }
      } catch (...) {
        warnings.add("[Run] on_exception failed too: " + message_of(std::current_exception()));
      }
    }
  }

  [[nodiscard]] CallbackStates save_states() const {
    CallbackStates states;
    for (const Listener& listener : *listeners_) {
      if (listener.callback) states.emplace_back(listener.callback->name(), listener.callback->save_state());
    }
    return states;
  }

  /// They wait for load_states(), as callbacks may still be added.
  void keep_states(CallbackStates states) { states_ = std::move(states); }

  /// Callbacks of one name take the states of that name in order.
  void load_states(Warnings& warnings) const {
    CallbackStates left = states_;
    for (const Listener& listener : *listeners_) {
      if (!listener.callback) continue;
      const auto is_its = [&](const auto& state) { return state.first == listener.callback->name(); };
      const auto found = std::find_if(left.begin(), left.end(), is_its);
      if (found == left.end()) continue;
      try {
        if (!found->second.is_null()) listener.callback->load_state(found->second);
      } catch (const nlohmann::json::exception& error) {
        fail("Run", "{} cannot use its saved state: {}", printable(found->first), printable(error.what()));
      }
      left.erase(found);
    }
    for (const auto& [name, state] : left) {
      if (!state.is_null())
        warnings.add(fmt::format("[Run] the saved state of {} is unused: it is not registered", name));
    }
  }

 private:
  struct Call {
    const Listener* listener;
    TimedActivity activity;
  };

  [[nodiscard]] const std::vector<Call>& calls_of(Hook hook) const { return calls_.at(static_cast<std::size_t>(hook)); }

  void add_calls(const Listener& listener) {
    const bool is_host_only = dynamic_cast<const HostOnly*>(listener.callback.get()) != nullptr;
    const DeviceUse use = is_host_only ? DeviceUse::none : DeviceUse::any;
    for (std::size_t hook = 0; hook < calls_.size(); ++hook) {
      const bool listens = listener.callback ? listener.hooks[hook] : listener.hook == static_cast<Hook>(hook);
      if (listens) calls_.at(hook).push_back({&listener, {account_of(listener, hook), use}});
    }
  }

  /// A lambda has only its hook to be known by.
  [[nodiscard]] Account account_of(const Listener& listener, std::size_t hook) const {
    if (listener.is_own) return Accounts::of(Phase::callbacks);
    return timeline_->accounts().of_callback(listener.callback ? listener.callback->name()
                                                               : std::string{hook_table.at(hook).name} + " lambda");
  }

  const std::vector<Listener>* listeners_;
  std::shared_ptr<Timeline> timeline_;
  std::array<std::vector<Call>, hook_table.size()> calls_;
  CallbackStates states_;
  bool has_failed_ = false;
};

}  // namespace torchtally::detail
