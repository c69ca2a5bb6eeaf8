#pragma once

// How a config makes the callbacks that need LibTorch, though nothing in config/ includes it. Their headers set these
// at start-up. As inline variables they exist once in a program.
namespace torchtally::detail {

struct Recipe;
using RecipeSource = Recipe (*)();

inline RecipeSource profile_recipe = nullptr;
inline RecipeSource layer_stats_recipe = nullptr;
inline RecipeSource nan_trace_recipe = nullptr;
inline RecipeSource ema_recipe = nullptr;
inline RecipeSource reduce_on_plateau_recipe = nullptr;

}  // namespace torchtally::detail
