#pragma once

#include <concepts>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include "torchtally/config/config.hpp"
#include "torchtally/core/run_setup.hpp"

namespace torchtally::detail {

/// What a config asks for, held back until all of it has been read, so that a refusal changes nothing.
struct PendingSetup {
  explicit PendingSetup(RunSetup& setup) : target(&setup) {}

  void commit() const {
    target->add_all(additions);
    for (const auto& replace : replacements) replace();
  }

  RunSetup* target;
  RunSetup additions;
  std::vector<std::function<void()>> replacements;
};

/// What one name in a config's `callbacks` or `trackers` stands for.
struct Recipe {
  std::function<void(const Config& section, PendingSetup& pending)> add{};
  /// Whether the program has added one by itself. Empty where that cannot be told.
  std::function<bool(const RunSetup& setup)> is_in{};
};

using Recipes = std::map<std::string, Recipe>;

/// Null until config/http_trackers.hpp sets them, so that no other header depends on libcurl.
using TrackerFactory = std::shared_ptr<Tracker> (*)(const Config& section);
inline TrackerFactory mlflow_factory = nullptr;
inline TrackerFactory aim_factory = nullptr;

template <class T>
std::shared_ptr<T> as_shared(std::shared_ptr<T> made) {
  return made;
}
template <class T>
std::shared_ptr<T> as_shared(std::unique_ptr<T> made) {
  return made;
}
template <class T>
std::shared_ptr<T> as_shared(T made) {  // NOLINT(performance-unnecessary-value-param): most types move.
  return std::make_shared<T>(std::move(made));
}

/// Where the program has added a T by itself, that one stays in its place, and takes the section's options if it has
/// any.
template <std::derived_from<Callback> T>
void add_unless_present(std::shared_ptr<T> made, const Config& section, PendingSetup& pending) {
  T* const present = std::same_as<T, Callback> || !made ? nullptr : pending.target->find_callback<T>();
  if (present == nullptr || typeid(*present) != typeid(T)) {
    pending.additions.add_callback(std::move(made));
  } else if (!section.keys().empty()) {
    if constexpr (std::is_move_assignable_v<T>) {
      pending.replacements.emplace_back([present, made] { *present = std::move(*made); });
    } else {
      section.refuse(section.keys().front(), "the program adds this callback by itself, and its options are fixed");
    }
  }
}

template <class Factory>
Recipe callback_recipe(Factory make) {
  using T = decltype(as_shared(make(std::declval<const Config&>())))::element_type;
  static_assert(std::derived_from<T, Callback>,
                "add_callback takes a function that gives a Callback or a pointer to one");
  return {
      .add = [make = std::move(make)](
                 const Config& section,
                 PendingSetup& pending) { add_unless_present(as_shared(make(section)), section, pending); },
      .is_in = [](const RunSetup& setup) { return !std::same_as<T, Callback> && setup.find_callback<T>() != nullptr; }};
}

/// For a callback that a program may have given more than a config can say: it keeps all that the section leaves out.
template <std::derived_from<Callback> T, class Read>
Recipe adjusting_recipe(Read read) {
  Recipe recipe = callback_recipe([](const Config& /*section*/) { return T{}; });
  recipe.add = [read](const Config& section, PendingSetup& pending) {
    const T* const present = pending.target->find_callback<T>();
    auto made =
        present != nullptr && typeid(*present) == typeid(T) ? std::make_shared<T>(*present) : std::make_shared<T>();
    auto options = made->options();
    read(section, options);
    made->set_options(options);
    add_unless_present(std::move(made), section, pending);
  };
  return recipe;
}

template <class Factory>
Recipe tracker_recipe(Factory make) {
  using T = decltype(as_shared(make(std::declval<const Config&>())))::element_type;
  static_assert(std::derived_from<T, Tracker>, "add_tracker takes a function that gives a Tracker or a pointer to one");
  return {.add = [make = std::move(make)](const Config& section, PendingSetup& pending) {
    pending.additions.add_tracker(as_shared(make(section)));
  }};
}

/// Adds what `config` names under `kind`, which is "callbacks" or "trackers".
inline void follow_recipes(const Config& config, const std::string& kind, const Recipes& recipes,
                           PendingSetup& pending) {
  const Config names = config.section(kind);
  for (const auto& [name, recipe] : recipes) static_cast<void>(names.contains(name));
  names.refuse_unknown_keys();

  for (const std::string& name : names.keys()) {
    const Recipe& recipe = recipes.at(name);
    const ConfigTree value = names.json(name);
    if (!config_value<bool>(value).value_or(true)) {
      if (recipe.is_in && recipe.is_in(*pending.target)) names.refuse(name, "the program always adds this one");
      continue;
    }
    for (const Config& section : value.is_array() ? names.sections(name) : std::vector{names.section(name)}) {
      section.checked([&] { recipe.add(section, pending); });
      section.refuse_unknown_keys();
    }
  }
}

}  // namespace torchtally::detail
