#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "torchtally/config/configure.hpp"
#include "torchtally/config/detail/access.hpp"
#include "torchtally/config/detail/hugging_face_setup.hpp"
#include "torchtally/config/detail/values.hpp"
#include "torchtally/detail/face/inline.hpp"

namespace torchtally {
namespace detail {

/// Adds what `config` names under `kind`, which is "callbacks" or "trackers".
inline void follow_recipes(const Config& config, const std::string& kind, const Recipes& recipes,
                           PendingSetup& pending) {
  const Config names = config.section(kind);
  for (const auto& [name, recipe] : recipes) static_cast<void>(names.contains(name));
  names.refuse_unknown_keys();

  for (const std::string& name : names.keys()) {
    const Recipe& recipe = recipes.at(name);
    const ConfigTree value = names.json(name);
    if (!flag_from(value).value_or(true)) {
      if (recipe.is_in && recipe.is_in(*pending.target)) names.refuse(name, "the program always adds this one");
      continue;
    }
    for (const Config& section : value.is_array() ? names.sections(name) : std::vector{names.section(name)}) {
      section.checked([&] { recipe.add(section, pending); });
      section.refuse_unknown_keys();
    }
  }
}

inline void add_monitor(const Config& config, PendingSetup& pending) {
  if (!config.contains("monitor")) return;
  const Monitor* const present = pending.target->find_callback<Monitor>();
  if (present == nullptr && !flag_from(config.json("monitor")).value_or(true)) return;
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

TORCHTALLY_INLINE void configure(RunSetup& setup, const Config& config, const Registry& registry) {
  detail::ConfigDocument& document = detail::ConfigAccess::document(config);
  const std::vector<detail::KeyPath> argument_sections = detail::ConfigAccess::argument_sections(config);
  document.configured_sections.insert(argument_sections.begin(), argument_sections.end());
  std::optional<detail::PendingSetup> pending;
  config.read_all([&] {
    config.refuse_unknown_keys();
    pending.emplace(setup);
    detail::follow_recipes(config, "callbacks", registry.callbacks_, *pending);
    detail::add_monitor(config, *pending);
    detail::add_rules(config, *pending);  // Last, to see what the others write.
    detail::follow_recipes(config, "trackers", registry.trackers_, *pending);
    for (const detail::KeyPath& path : argument_sections) {
      const Config arguments = detail::ConfigAccess::at(config, path);
      detail::follow_report_to(arguments, config.section("trackers"), registry.trackers_, *pending);
      detail::warn_of_unread_keys(arguments, *pending);
    }
    detail::add_metadata(config, *pending);
  });
  if (!document.refusals.empty()) return;  // The program's own read_all() is about to throw.

  setup.add_all(pending->additions);
  for (const auto& replace : pending->replacements) replace();
}

TORCHTALLY_INLINE void configure(RunSetup& setup, const Config& config) { configure(setup, config, Registry{}); }

}  // namespace torchtally
