#pragma once

// What the library's own loop may do with a Run, and a user's may not.

#include <functional>
#include <memory>
#include <utility>

#include "torchtally/core/run.hpp"
#include "torchtally/detail/face/services.hpp"

namespace torchtally::detail {

struct RunAccess {
  /// The listener that was added last is the library's own, and gets no row in callback_times.
  static void own_last_listener(RunSetup& setup) { setup.registered_.listeners.back().is_own = true; }

  static void add_lambda(RunSetup& setup, Hook hook, std::function<void(Context&)> function) {
    setup.add_lambda(hook, std::move(function));
  }
};

inline void add_own_hook(Run& run, Hook hook, std::function<void(Context&)> function) {
  RunAccess::add_lambda(run, hook, std::move(function));
  RunAccess::own_last_listener(run);
}

template <class T>
T& add_own_callback(Run& run, std::shared_ptr<T> callback) {
  T& added = run.add_callback(std::move(callback));
  RunAccess::own_last_listener(run);
  return added;
}

/// The output folder stays locked while a copy lives. Null where nothing is locked.
inline std::shared_ptr<void> share_output_lock(Run& run) { return services_of(run.context()).share_output_lock(); }

}  // namespace torchtally::detail
