#pragma once

// The options of an optimizer's groups as JSON, and what a resume does when the program builds them otherwise.

#include <fmt/format.h>
#include <torch/optim/optimizer.h>

#include <algorithm>
#include <cstddef>
#include <nlohmann/json.hpp>
#include <string>

#include "torchtally/torch/detail/checkpoint/archive_tree.hpp"

namespace torchtally::detail::optimizer_options {

/// Of options that cannot describe themselves, only the rate is saved, and only if they tell it.
inline nlohmann::json describe(const torch::optim::OptimizerOptions& options, std::size_t group,
                               TensorsByName& tensors) {
  try {
    return archive_tree::take_apart([&](auto& out) { options.serialize(out); }, fmt::format("options{}", group),
                                    tensors);
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch)
  }
  try {
    return {{"lr", {{"real", number_to_json(options.get_lr())}}}};
  } catch (const c10::Error&) {
    return nlohmann::json::object();
  }
}

/// One object a group. The tensors of the options, if they have any, join `tensors`.
inline nlohmann::json describe_all(const torch::optim::Optimizer& optimizer, TensorsByName& tensors) {
  nlohmann::json all = nlohmann::json::array();
  for (const auto& group : optimizer.param_groups()) all.push_back(describe(group.options(), all.size(), tensors));
  return all;
}

inline void restore(torch::optim::OptimizerOptions& options, const nlohmann::json& saved, const TensorsByName& tensors,
                    c10::Device device) {
  if (saved.empty()) return;
  try {
    auto archive = archive_tree::put_together(saved, tensors, device);
    options.serialize(archive);
  } catch (const c10::Error&) {
    if (saved.size() > 1 || !saved.contains("lr")) throw;
    options.set_lr(archive_tree::real_from(saved.at("lr").at("real")));
  }
}

/// Calls visit(group, key, before, after) for each option that both lists have, with different values.
template <class Visitor>
void for_each_difference(const nlohmann::json& before, const nlohmann::json& after, const Visitor& visit) {
  for (std::size_t group = 0; group < std::min(before.size(), after.size()); ++group) {
    for (const auto& option : after.at(group).items()) {
      const nlohmann::json earlier = before.at(group).value(option.key(), option.value());
      if (earlier != option.value()) visit(group, option.key(), earlier, option.value());
    }
  }
}

inline bool rates_differ(const nlohmann::json& before, const nlohmann::json& after) {
  bool differ = false;
  for_each_difference(before, after,
                      [&](auto, const std::string& key, auto&, auto&) { differ = differ || key == "lr"; });
  return differ;
}

/// Without the tags that say each value's type.
// NOLINTNEXTLINE(misc-no-recursion)
inline nlohmann::json plain(const nlohmann::json& option) {
  if (option.is_object() && option.size() == 1) return plain(option.front());
  if (!option.is_array()) return option;
  nlohmann::json list = nlohmann::json::array();
  for (const nlohmann::json& item : option) list.push_back(plain(item));
  return list;
}

}  // namespace torchtally::detail::optimizer_options
