#pragma once

#include <torch/optim.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/type_name.hpp"
#include "torchtally/torch/detail/checkpoint/archive_tree.hpp"
#include "torchtally/torch/detail/update/optimizer_fields.hpp"
#include "torchtally/torch/footprint.hpp"

namespace torchtally::detail {

/// Saves and loads an optimizer's state under its parameters' names, where LibTorch itself goes by position.
class OptimizerState {
 public:
  using Names = std::unordered_map<const void*, std::string>;
  using Warn = std::function<void(const std::string&)>;

  /// `names` is keyed by TensorImpl. A parameter that it lacks belongs to no model, so its value is saved here too.
  OptimizerState(torch::optim::Optimizer& optimizer, const Names& names, Warn warn)
      : optimizer_(&optimizer), warn_(std::move(warn)) {
    for (const auto& group : optimizer.param_groups()) {
      std::vector<std::string>& members = groups_.emplace_back();
      for (const at::Tensor& parameter : group.params()) {
        const auto known = names.find(parameter.unsafeGetTensorImpl());
        members.push_back(known != names.end() ? known->second
                                               : fmt::format("group{}.{}", groups_.size() - 1, members.size()));
        parameters_[members.back()] = parameter;
        if (known == names.end()) loose_.push_back(members.back());
      }
      std::sort(members.begin(), members.end());
    }
  }

  /// The tensors are the optimizer's own, not copies.
  nlohmann::json save(TensorsByName& tensors) const {
    if (const auto* fused = dynamic_cast<const AdamW*>(optimizer_)) fused->read_step_counts();
    nlohmann::json json{{"type", type()}, {"groups", nlohmann::json::array()}};
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      json["groups"].push_back({{"parameters", groups_[group]}, {"options", options_of(group, tensors)}});
    }
    for (const std::string& name : loose_) tensors[name] = parameters_.at(name);
    if (!stock_name(*optimizer_)) {
      auto archive = archive_tree::take_apart([this](auto& out) { optimizer_->save(out); }, "archive", tensors);
      if (!archive.empty()) {
        json["archive"] = std::move(archive);
        return json;
      }
      warn_(fmt::format("[Checkpoints] {} does not override save(), so state outside state() is not saved", type()));
    }
    json["state"] = save_fields(tensors);
    return json;
  }

  /// Throws if the saved state is that of another optimizer.
  void check(const nlohmann::json& json) const {
    if (json.at("type") != type()) {
      fail("Checkpoints", "the optimizer was {}, and is now {}", dump(json.at("type")), dump(type()));
    }
    if (json.at("groups").size() != groups_.size()) {
      fail("Checkpoints", "the optimizer had {} parameter groups, and now has {}", json.at("groups").size(),
           groups_.size());
    }
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      const auto saved = json.at("groups").at(group).at("parameters").get<std::vector<std::string>>();
      const auto [was, is] = std::ranges::mismatch(saved, groups_[group]);
      if (was == saved.end() && is == groups_[group].end()) continue;
      const bool gone = is == groups_[group].end() || (was != saved.end() && *was < *is);
      fail("Checkpoints", "the optimizer's group {} {} '{}'", group, gone ? "no longer has" : "did not have",
           printable(gone ? *was : *is));
    }
  }

  /// The saved options, the learning rate among them, take the place of those that the optimizer was built with.
  void load(const nlohmann::json& json, const TensorsByName& tensors) const {
    std::vector<at::Tensor> all;
    for (const auto& [name, parameter] : parameters_) all.push_back(parameter);
    const c10::Device device = training_device(all);
    const at::NoGradGuard no_grad;
    for (const std::string& name : loose_) parameters_.at(name).copy_(fitting(tensors, name, parameters_.at(name)));
    if (json.contains("archive")) {
      auto archive = archive_tree::put_together(json.at("archive"), tensors, device);
      optimizer_->load(archive);
    } else {
      load_fields(json.at("state"), tensors);
    }
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      const nlohmann::json& options = json.at("groups").at(group).at("options");
      if (options.empty()) continue;
      auto archive = archive_tree::put_together(options, tensors, device);
      optimizer_->param_groups()[group].options().serialize(archive);
    }
  }

 private:
  [[nodiscard]] std::string type() const {
    const auto stock = stock_name(*optimizer_);
    return stock ? std::string{*stock} : type_name(typeid(*optimizer_));
  }

  nlohmann::json options_of(std::size_t group, TensorsByName& tensors) const {
    const auto& settings = std::as_const(*optimizer_).param_groups()[group];
    try {
      return archive_tree::take_apart([&](auto& out) { settings.options().serialize(out); },
                                      fmt::format("options{}", group), tensors);
    } catch (const c10::Error&) {
      return nlohmann::json::object();  // Options that cannot describe themselves stay as they were built.
    }
  }

  nlohmann::json save_fields(TensorsByName& tensors) const {
    nlohmann::json states = nlohmann::json::object();
    for (const auto& named : parameters_) {
      const auto found = optimizer_->state().find(named.second.unsafeGetTensorImpl());
      if (found == optimizer_->state().end()) continue;
      nlohmann::json& state = states[named.first];
      const auto kind = visit_fields(*found->second, [&]<class Field>(const char* name, const Field& field) {
        if constexpr (!std::is_same_v<Field, at::Tensor>) {
          state[name] = field;
        } else if (field.defined()) {
          tensors[named.first + '.' + name] = field.is_sparse() ? field.to_dense() : field;
        }
      });
      if (!kind) fail("Checkpoints", "{} must override save() and load(), as it keeps a state of its own kind", type());
      state["kind"] = *kind;
    }
    return states;
  }

  void load_fields(const nlohmann::json& states, const TensorsByName& tensors) const {
    optimizer_->state().clear();
    for (const auto& item : states.items()) {
      const at::Tensor& parameter = parameters_.at(item.key());
      auto state = make_state(item.value().at("kind").get<std::string>());
      if (!state) fail("Checkpoints", "unknown kind of optimizer state {}", dump(item.value().at("kind")));
      visit_fields(*state, [&]<class Field>(const char* name, Field& field) {
        if constexpr (!std::is_same_v<Field, at::Tensor>) {
          item.value().at(name).get_to(field);
        } else if (const std::string key = item.key() + '.' + name; tensors.contains(key)) {
          const at::Tensor& saved = fitting(tensors, key, parameter);
          const bool as_it_is = parameter.is_cpu() && parameter.is_contiguous() && saved.dtype() == parameter.dtype();
          field = as_it_is ? saved : at::empty_like(parameter).copy_(saved);
        }
      });
      optimizer_->state()[parameter.unsafeGetTensorImpl()] = std::move(state);
    }
  }

  static const at::Tensor& fitting(const TensorsByName& tensors, const std::string& name, const at::Tensor& parameter) {
    const at::Tensor& saved = tensors.at(name);
    if (saved.sizes() != parameter.sizes()) {
      fail("Checkpoints", "the optimizer's '{}' has shape {}, expected {}", printable(name), c10::str(saved.sizes()),
           c10::str(parameter.sizes()));
    }
    return saved;
  }

  torch::optim::Optimizer* optimizer_;
  Warn warn_;
  std::vector<std::vector<std::string>> groups_;  // Each sorted by name.
  TensorsByName parameters_;
  std::vector<std::string> loose_;
};

}  // namespace torchtally::detail
