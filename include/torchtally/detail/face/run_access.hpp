#pragma once

// What the library's own loop may do with a Run, and a user's may not.

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "torchtally/core/run.hpp"
#include "torchtally/detail/face/services.hpp"

namespace torchtally::detail {

struct RunAccess {
  /// The listener that was added last is the library's own, and gets no row in callback_times.
  static void own_last_listener(RunSetup& setup) { setup.registered_.listeners.back().is_own = true; }

  static const std::vector<Listener>& listeners(const RunSetup& setup) { return setup.registered_.listeners; }

  static const std::vector<std::shared_ptr<Tracker>>& trackers(const RunSetup& setup) { return setup.trackers(); }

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

template <class T>
std::vector<T*> callbacks_of_type(const RunSetup& setup) {
  std::vector<T*> found;
  for (const Listener& listener : RunAccess::listeners(setup)) {
    if (auto* callback = dynamic_cast<T*>(listener.callback.get())) found.push_back(callback);
  }
  return found;
}

inline RunServices& services_of(Run& run) { return services_of(run.context()); }

}  // namespace torchtally::detail
