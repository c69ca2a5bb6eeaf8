#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <vector>

#include "torchtally/core/callback.hpp"
#include "torchtally/core/tracker.hpp"
#include "torchtally/detail/face/attachments.hpp"
#include "torchtally/detail/face/hooks.hpp"

namespace torchtally::detail {

using HookFunction = std::function<void(Context&, const std::exception_ptr&)>;

/// Either a callback with the hooks that it overrides, or one function with its hook.
struct Listener {
  std::shared_ptr<Callback> callback{};
  HookSet hooks{};
  HookFunction function{};
  Hook hook = Hook::exception;
  /// The library added it for itself, so it has no row in callback_times.
  bool is_own = false;
};

/// What a RunSetup holds.
struct Registrations {
  std::vector<Listener> listeners;
  std::vector<std::shared_ptr<Tracker>> trackers;
  Attachments attachments;
  nlohmann::json metadata;
  bool sealed = false;
};

}  // namespace torchtally::detail
