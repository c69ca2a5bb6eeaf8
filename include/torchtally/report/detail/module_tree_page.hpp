#pragma once

// A profile's modules as a tree, in which each row has the time of all below it.

#include <algorithm>
#include <cstddef>
#include <nlohmann/json.hpp>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/support/units.hpp"
#include "torchtally/report/detail/page_rows.hpp"

namespace torchtally::detail {

struct ModuleBranch {
  /// Without its parent's name. Empty for the row of a parent's own operators.
  std::string name{};
  std::string type{};
  /// A place in the list, always an earlier one.
  std::optional<std::size_t> parent{};
  double forward = 0;
  double backward = 0;
  double flops = 0;

  [[nodiscard]] double seconds() const { return forward + backward; }
};

/// Parents first. Only the leaves have figures: a parent's own operators become its first child.
inline std::vector<ModuleBranch> branches_of(const std::vector<StepProfile::Module>& modules) {
  struct Ancestor {
    const StepProfile::Module* module;
    std::size_t place;
  };
  std::vector<ModuleBranch> branches;
  std::vector<Ancestor> ancestors;
  for (std::size_t i = 0; i < modules.size(); ++i) {
    const StepProfile::Module& module = modules[i];
    while (!ancestors.empty() && ancestors.back().module->depth >= module.depth) ancestors.pop_back();
    ModuleBranch branch{.name = module.name.empty() ? "(unknown)" : module.name, .type = module.type};
    if (!ancestors.empty()) {
      branch.parent = ancestors.back().place;
      const std::string prefix = ancestors.back().module->name + '.';
      if (branch.name.starts_with(prefix) && branch.name != prefix) branch.name.erase(0, prefix.size());
    }
    ancestors.push_back({&module, branches.size()});
    branches.push_back(std::move(branch));

    if (i + 1 < modules.size() && modules[i + 1].depth > module.depth) {
      if (as_amount(module.forward_seconds) + as_amount(module.backward_seconds) == 0) continue;
      branches.push_back({.parent = ancestors.back().place});
    }
    branches.back().forward = as_amount(module.forward_seconds);
    branches.back().backward = as_amount(module.backward_seconds);
    branches.back().flops = as_amount(module.flops);
  }
  return branches;
}

inline void sum_into_parents(std::vector<ModuleBranch>& branches) {
  for (std::size_t end = branches.size(); end > 0; --end) {
    const ModuleBranch& branch = branches[end - 1];
    if (!branch.parent) continue;
    ModuleBranch& parent = branches[*branch.parent];
    parent.forward += branch.forward;
    parent.backward += branch.backward;
    parent.flops += branch.flops;
  }
}

/// The heaviest first, so that the lightest are left out of a very large model. No child comes before its parent.
/// A row is an array, as there may be thousands: see assets/modules.js.
inline nlohmann::json modules_to_page(const TrainOutput& output, const std::vector<StepProfile::Module>& modules) {
  std::vector<ModuleBranch> branches = branches_of(modules);
  sum_into_parents(branches);
  double whole = 0;
  for (const ModuleBranch& branch : branches) whole += branch.parent ? 0 : branch.seconds();
  std::vector<std::size_t> places(branches.size());
  std::iota(places.begin(), places.end(), std::size_t{0});
  std::ranges::stable_sort(places, [&](auto a, auto b) { return branches[a].seconds() > branches[b].seconds(); });

  std::vector<nlohmann::json> rows;
  for (const std::size_t place : places) {
    const ModuleBranch& branch = branches[place];
    const auto rate = quotient_of_amounts(branch.flops, branch.seconds());
    rows.push_back(nlohmann::json::array(
        {place, branch.parent ? nlohmann::json(*branch.parent) : nlohmann::json{}, branch.name, branch.type,
         bar_length(branch.forward, whole), bar_length(branch.backward, whole),
         format_percent(quotient_of_amounts(branch.seconds(), whole).value_or(0)),
         format_duration(per_step(branch.forward, output)), format_duration(per_step(branch.backward, output)),
         rate ? format_flop_rate(*rate) : ""}));
  }
  return rows_within(std::move(rows), 600'000);
}

}  // namespace torchtally::detail
