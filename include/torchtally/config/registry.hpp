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

namespace torchtally {
namespace detail {

/// What a config asks for, held back until all of it has been read, so that a refusal changes nothing.
struct PendingSetup {
  explicit PendingSetup(RunSetup& setup) : target(&setup) {}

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

}  // namespace detail

/// The names that a config may use under `callbacks` and `trackers`.
///
///     tt::Registry registry;
///     registry.add_callback("prune", [](const tt::Config& section) { return Prune{section.get("share", 0.5)}; });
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

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/config/registry.ipp"
#endif
