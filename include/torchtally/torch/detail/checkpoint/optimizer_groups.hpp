#pragma once

#include <torch/optim/optimizer.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/torch/detail/checkpoint/packed_tensor.hpp"

namespace torchtally::detail {

/// The tensors of the models and the variables that were added to a checkpoint. One tensor may have several names.
struct KnownTensors {
  TensorsByName by_name{};
  /// The first name of each, by its TensorImpl.
  std::unordered_map<const void*, std::string> names{};

  void add(const std::string& name, const at::Tensor& tensor) {
    by_name[name] = tensor;
    if (tensor.defined()) names.emplace(tensor.unsafeGetTensorImpl(), name);
  }
};

/// An optimizer's parameters by name, where LibTorch itself goes by position.
struct OptimizerGroups {
  using Names = std::vector<std::vector<std::string>>;

  /// In the optimizer's own order.
  Names names;
  TensorsByName parameters;
  /// The parameters that are not known. They are named by position, and the optimizer's file holds their values.
  TensorsByName loose;

  OptimizerGroups(const torch::optim::Optimizer& optimizer, const KnownTensors& known) {
    for (const auto& group : optimizer.param_groups()) {
      std::vector<std::string>& members = names.emplace_back();
      for (const at::Tensor& parameter : group.params()) {
        const auto found = known.names.find(parameter.unsafeGetTensorImpl());
        const bool is_known = found != known.names.end();
        members.push_back(is_known ? found->second : fmt::format("group{}.{}", names.size() - 1, members.size()));
        parameters[members.back()] = parameter;
        if (!is_known) loose[members.back()] = parameter;
      }
    }
  }

  static Names sorted(Names groups) {
    for (std::vector<std::string>& members : groups) std::ranges::sort(members);
    return groups;
  }

  /// Throws unless these are the `saved` groups, in any order within each.
  void require(const Names& saved) const {
    if (saved.size() != names.size()) {
      fail("Checkpoints", "the optimizer had {} parameter groups, and now has {}", saved.size(), names.size());
    }
    const Names then = sorted(saved);
    const Names now = sorted(names);
    for (std::size_t group = 0; group < now.size(); ++group) {
      const auto [was, is] = std::ranges::mismatch(then[group], now[group]);
      if (was == then[group].end() && is == now[group].end()) continue;
      const bool gone = is == now[group].end() || (was != then[group].end() && *was < *is);
      fail("Checkpoints", "the optimizer's group {} {} '{}'", group, gone ? "no longer has" : "did not have",
           printable(gone ? *was : *is));
    }
  }

  /// The first of `wanted` that neither this optimizer nor `known` has; empty if there is none.
  [[nodiscard]] std::string first_unknown(const Names& wanted, const KnownTensors& known) const {
    for (const std::vector<std::string>& members : wanted) {
      for (const std::string& name : members) {
        if (!known.by_name.contains(name) && !loose.contains(name)) return name;
      }
    }
    return "";
  }

  /// Gives the optimizer the `wanted` groups. A new group begins with the optimizer's default options.
  void regroup(torch::optim::Optimizer& optimizer, const Names& wanted, const KnownTensors& known) const {
    auto& groups = optimizer.param_groups();
    while (groups.size() > wanted.size()) groups.pop_back();
    while (groups.size() < wanted.size()) groups.emplace_back(std::vector<at::Tensor>{}, optimizer.defaults().clone());
    for (std::size_t group = 0; group < wanted.size(); ++group) {
      groups[group].params().clear();
      for (const std::string& name : wanted[group]) {
        groups[group].params().push_back(loose.contains(name) ? loose.at(name) : known.by_name.at(name));
      }
    }
  }
};

}  // namespace torchtally::detail
