#pragma once

#include <concepts>
#include <memory>
#include <typeinfo>
#include <utility>

#include "torchtally/config/registry.hpp"

namespace torchtally::detail {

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

}  // namespace torchtally::detail
