#pragma once

// Joins the same module of repeated layers, so that a small change in each layer shows as the large one that it is.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "torchtally/report/detail/paired_profiles.hpp"

namespace torchtally::detail {

inline std::vector<std::string_view> dotted_pieces(std::string_view name) {
  std::vector<std::string_view> pieces;
  for (auto dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.')) {
    pieces.push_back(name.substr(0, dot));
    name.remove_prefix(dot + 1);
  }
  pieces.push_back(name);
  return pieces;
}

/// {"blocks", "*", "mlp"} for "blocks.3.mlp".
inline std::vector<std::string> without_indices(std::string_view name) {
  std::vector<std::string> pieces;
  for (const std::string_view piece : dotted_pieces(name)) {
    const bool is_index = !piece.empty() && piece.find_first_not_of("0123456789") == std::string_view::npos;
    pieces.emplace_back(is_index ? "*" : piece);
  }
  return pieces;
}

/// Such as "blocks.*.mlp.0": a star stands where the indices differ. The modules differ in nothing else.
inline std::string shared_name(std::span<const PairedPart> modules) {
  std::vector<std::string_view> shared = dotted_pieces(modules.front().name);
  for (const PairedPart& module : modules) {
    const std::vector<std::string_view> pieces = dotted_pieces(module.name);
    for (std::size_t i = 0; i < shared.size(); ++i) {
      if (shared[i] != pieces.at(i)) shared[i] = "*";
    }
  }
  return fmt::format("{}", fmt::join(shared, "."));
}

inline PairedPart sum_of_layers(std::span<const PairedPart> layers) {
  const auto add = [](PairedPart::Side& sum, const PairedPart::Side& more) {
    for (std::size_t run = 0; run < sum.seconds.size(); ++run) sum.seconds[run] += more.seconds[run];
  };
  PairedPart sum = layers.front();
  for (const PairedPart& layer : layers.subspan(1)) {
    add(sum.baseline, layer.baseline);
    add(sum.candidate, layer.candidate);
  }
  const std::string& type = layers.front().slower_side().note;
  sum.name = fmt::format("{} ({} {})", shared_name(layers), layers.size(), type.empty() ? "modules" : "x " + type);
  return sum;
}

/// Takes the modules whose time has changed. Those of one class, whose names differ only in their indices, and which
/// changed in the same direction by a like amount, become one.
inline std::vector<PairedPart> join_repeated_layers(std::vector<PairedPart> changed) {
  const auto size_of = [](const PairedPart& module) { return std::abs(module.change()); };
  std::ranges::stable_sort(changed, std::ranges::greater{}, size_of);
  std::map<std::tuple<std::vector<std::string>, std::string, bool>, std::vector<PairedPart>> families;
  for (const PairedPart& module : changed) {
    families[{without_indices(module.name), module.slower_side().note, module.change() > 0}].push_back(module);
  }
  std::vector<PairedPart> joined;
  for (const auto& family : families) {
    for (std::span<const PairedPart> rest = family.second; !rest.empty();) {
      const double least = size_of(rest.front()) / 4;
      const auto unlike = std::ranges::find_if(rest, [&](const PairedPart& each) { return size_of(each) < least; });
      std::span<const PairedPart> alike{rest.begin(), unlike};
      // The layers of a Sequential have only their indices for names, so a few are better told one by one.
      if (alike.size() <= 3 && shared_name(alike) == "*") alike = alike.first(1);
      joined.push_back(alike.size() == 1 ? alike.front() : sum_of_layers(alike));
      rest = rest.subspan(alike.size());
    }
  }
  return joined;
}

}  // namespace torchtally::detail
