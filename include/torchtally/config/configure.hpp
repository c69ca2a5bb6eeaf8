#pragma once

#include <string>
#include <utility>

#include "torchtally/config/arguments.hpp"
#include "torchtally/config/config.hpp"
#include "torchtally/config/detail/face/recipes.hpp"
#include "torchtally/config/monitor.hpp"
#include "torchtally/core/run_setup.hpp"

// The callbacks and trackers that a config can name.
#include "torchtally/callbacks/cpu_memory.hpp"
#include "torchtally/callbacks/early_stopping.hpp"
#include "torchtally/callbacks/gpu_memory.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/callbacks/progress_bar.hpp"
#include "torchtally/callbacks/rules.hpp"
#include "torchtally/callbacks/stop_on_signal.hpp"
#include "torchtally/callbacks/system_sampler.hpp"
#include "torchtally/callbacks/time_budget.hpp"
#include "torchtally/callbacks/trace.hpp"
#include "torchtally/callbacks/watchdog.hpp"
#include "torchtally/report/html_report.hpp"
#include "torchtally/trackers/csv.hpp"
#include "torchtally/trackers/prometheus.hpp"
#include "torchtally/trackers/tensorboard.hpp"

namespace torchtally {

///     tt::Registry registry;
///     registry.add_callback("ema", [](const tt::Config& section) { return Ema{section.get("decay", 0.999)}; });
///
/// The names that a config may use under `callbacks` and `trackers`.
class Registry {
 public:
  /// Knows the names of the library's own callbacks and trackers.
  Registry();

  /// Gives a callback a name, in place of any callback that had the name. `make` takes the name's section as a
  /// `const Config&`, and returns the callback or a smart pointer to it. Keys that `make` does not ask for are refused.
  template <class Factory>
  Registry& add_callback(const std::string& name, Factory make) {
    callbacks_[name] = detail::callback_recipe(std::move(make));
    return *this;
  }

  /// Gives a tracker a name, as add_callback() does for a callback.
  template <class Factory>
  Registry& add_tracker(const std::string& name, Factory make) {
    trackers_[name] = detail::tracker_recipe(std::move(make));
    return *this;
  }

 private:
  friend void configure(RunSetup& setup, const Config& config, const Registry& registry);

  detail::Recipes callbacks_;
  detail::Recipes trackers_;
};

/// Adds a config's callbacks, monitor, rules, trackers and metadata to a Run or a Trainer. Call it after the program
/// has read its own keys and added its own callbacks, which are then not added twice. A key that is still unknown, or a
/// wrong value, is an InputError and leaves `setup` unchanged.
void configure(RunSetup& setup, const Config& config, const Registry& registry);

/// Configures with only the library's own names.
void configure(RunSetup& setup, const Config& config);

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/config/configure.ipp"
#endif
