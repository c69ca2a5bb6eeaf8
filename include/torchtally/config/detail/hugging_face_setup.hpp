#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/config/detail/access.hpp"
#include "torchtally/config/detail/hugging_face_keys.hpp"
#include "torchtally/config/registry.hpp"
#include "torchtally/detail/face/run_access.hpp"

// What configure() does about Hugging Face's keys, where the program has not read them itself.
namespace torchtally::detail {

inline std::set<std::string> trackers_reported_to(const Config& arguments) {
  const ConfigTree* const given = ConfigAccess::unread(arguments, "report_to");
  if (given == nullptr || is_off(*given)) return {};
  std::set<std::string> names;
  for (const ConfigTree& item : given->is_array() ? *given : ConfigTree::array({*given})) {
    if (is_off(item)) continue;
    if (!item.is_string()) arguments.refuse("report_to", "expected a name or a list of names, got " + sort_of(item));
    const std::string name = in_lower_case(without_blanks(item.get_ref<const std::string&>()));
    names.insert(name == "all" ? "tensorboard" : name);  // The others need an account or a server.
  }
  return names;
}

inline ConfigTree options_of_reported(const Config& arguments, std::string_view name) {
  ConfigTree options = ConfigTree::object();
  const ConfigTree* const folder = ConfigAccess::unread(arguments, "logging_dir");
  if (name != "tensorboard" || folder == nullptr || folder->is_null()) return options;
  const auto text = text_from(*folder);
  if (!text) arguments.refuse("logging_dir", "expected a path, got " + sort_of(*folder));
  const KeyPath key = ConfigAccess::path(arguments, "logging_dir");
  options["path"] = resolved_path(*text, ConfigAccess::document(arguments).folder_of(key)).string();
  return options;
}

inline bool has_tracker(const RunSetup& setup, std::string_view name) {
  return std::ranges::any_of(RunAccess::trackers(setup), [&](const auto& tracker) { return tracker->name() == name; });
}

/// Adds each tracker of `report_to` with its defaults, unless the program has one, or the section `trackers` names it.
inline void follow_report_to(const Config& arguments, const Config& trackers, const Recipes& recipes,
                             PendingSetup& pending) {
  const Refusals& refusals = ConfigAccess::document(trackers).refusals;
  std::vector<std::string> problems;
  for (const std::string& name : trackers_reported_to(arguments)) {
    if (!recipes.contains(name)) {
      problems.push_back(fmt::format("expected none or any of {}, got {}", fmt::join(std::views::keys(recipes), ", "),
                                     shown_value(name)));
      continue;
    }
    if (trackers.contains(name) || refusals.hides(ConfigAccess::path(trackers, name))) continue;
    if (has_tracker(*pending.target, name)) continue;  // Before it is made, which may need options.
    const Config options = Config::from_json(options_of_reported(arguments, name));
    try {
      PendingSetup made{*pending.target};
      recipes.at(name).add(options, made);
      for (const auto& tracker : RunAccess::trackers(made.additions)) {
        if (!has_tracker(*pending.target, tracker->name())) pending.additions.add_tracker(tracker);
      }
    } catch (const InputError& error) {
      problems.push_back(fmt::format("{}; its options go under trackers.{}", error.what(), name));
    }
  }
  if (!problems.empty()) arguments.refuse("report_to", fmt::format("{}", fmt::join(problems, "; ")));
}

inline void warn_of_unread_keys(const Config& arguments, PendingSetup& pending) {
  std::vector<std::string_view> unread;
  for (const LimitedKey& key : keys_of_the_program) {
    const ConfigTree* const value = ConfigAccess::unread(arguments, key.name);
    if (value != nullptr && !value->is_null()) unread.push_back(key.name);
  }
  if (unread.empty()) return;
  pending.additions.on_train_begin([unread](Context& ctx) {
    ctx.warn(fmt::format("[Config] these keys have no effect, as the program does not read them: {}",
                         fmt::join(unread, ", ")));
  });
}

}  // namespace torchtally::detail
