#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/callbacks/rules.hpp"
#include "torchtally/config/arguments.hpp"
#include "torchtally/config/config.hpp"
#include "torchtally/config/detail/built_in.hpp"
#include "torchtally/config/detail/recipes.hpp"
#include "torchtally/config/monitor.hpp"
#include "torchtally/core/run_setup.hpp"

namespace torchtally {

/// The names that a config may use under `callbacks` and `trackers`. It begins with the library's own.
class Registry {
 public:
  /// `make` takes the name's section as a `const Config&`, and gives a callback or a smart pointer to one. Keys that it
  /// does not ask for are refused. A name that is already known is replaced.
  template <class Factory>
  Registry& add_callback(const std::string& name, Factory make) {
    callbacks_[name] = detail::callback_recipe(std::move(make));
    return *this;
  }

  /// The same for a tracker.
  template <class Factory>
  Registry& add_tracker(const std::string& name, Factory make) {
    trackers_[name] = detail::tracker_recipe(std::move(make));
    return *this;
  }

 private:
  friend void configure(RunSetup& setup, const Config& config, const Registry& registry);

  detail::Recipes callbacks_ = detail::built_in_callbacks();
  detail::Recipes trackers_ = detail::built_in_trackers();
};

namespace detail {

inline void add_monitor(const Config& config, PendingSetup& pending) {
  if (!config.contains("monitor")) return;
  const Monitor* const present = pending.target->find_callback<Monitor>();
  if (present == nullptr && !config_value<bool>(config.json("monitor")).value_or(true)) return;
  const Config section = config.section("monitor");
  const MonitorOptions options =
      read_monitor_options(section, present != nullptr ? present->options() : MonitorOptions{});
  add_unless_present(section.checked([&] { return std::make_shared<Monitor>(options); }), section, pending);
}

inline void add_rules(const Config& config, PendingSetup& pending) {
  std::vector<Rule> rules;
  for (const Config& section : config.sections("rules")) {
    Rule& rule = rules.emplace_back();
    section.read("when", rule.when);
    section.read("patience", rule.patience);
    const bool has_action = section.read_choice("then", rule.then, rule_action_names);
    section.read("name", rule.name);
    section.refuse_unknown_keys();
    section.checked([&] { return Rules{rule}; });
    if (!has_action) section.refuse("then", "one of stop, save, evaluate and warn is required");
  }
  if (!rules.empty()) pending.additions.add_callback(Rules{rules});
}

inline void add_metadata(const Config& config, PendingSetup& pending) {
  if (config.section("metadata").keys().empty()) return;
  pending.additions.add_metadata(config.json("metadata"));
}

}  // namespace detail

/// Adds a config's callbacks, monitor, rules, trackers and metadata to a Run or a Trainer. Call it after the program
/// has read its own keys, as any key that is still unknown is refused, and after it has added its own callbacks.
inline void configure(RunSetup& setup, const Config& config, const Registry& registry) {
  config.refuse_unknown_keys();
  detail::PendingSetup pending{setup};
  detail::follow_recipes(config, "callbacks", registry.callbacks_, pending);
  detail::add_monitor(config, pending);
  detail::add_rules(config, pending);  // Last, to see what the others write.
  detail::follow_recipes(config, "trackers", registry.trackers_, pending);
  detail::add_metadata(config, pending);
  pending.commit();
}

/// With only the library's own names.
inline void configure(RunSetup& setup, const Config& config) { configure(setup, config, Registry{}); }

}  // namespace torchtally
