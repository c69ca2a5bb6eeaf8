#pragma once

#include <fmt/format.h>

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/json.hpp"
#include "torchtally/core/run.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/figures/exact_json.hpp"
#include "torchtally/detail/run/resume_settings.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/json_text.hpp"
#include "torchtally/torch/detail/checkpoint/checkpoint_content.hpp"
#include "torchtally/torch/detail/checkpoint/checkpoint_ranks.hpp"
#include "torchtally/torch/detail/checkpoint/optimizer_state.hpp"
#include "torchtally/torch/detail/checkpoint/random_state.hpp"
#include "torchtally/torch/footprint.hpp"
#include "torchtally/torch/safetensors.hpp"

namespace torchtally::detail {

/// All that a checkpoint holds: the run, the generators, and the models, optimizers and states that were added.
/// gather() and load() are the two places that a new kind of content goes.
class CheckpointParts {
 public:
  struct State {
    std::function<nlohmann::json()> save;
    std::function<void(const nlohmann::json&)> load;
    /// Gets an array of every rank's state after a change in the number of ranks. May be empty.
    std::function<void(const nlohmann::json&)> load_of_ranks;
  };

  explicit CheckpointParts(Run& run) : run_(&run) {}

  void add_model(const std::string& name, WeightsOfModel weights) {
    models_[free_name(name)] = [weights] {
      TensorsByName tensors;
      for (auto& named : weights().tensors) {
        if (named.tensor.defined()) tensors[named.name] = std::move(named.tensor);
      }
      return tensors;
    };
  }
  void add_optimizer(const std::string& name, torch::optim::Optimizer& optimizer) {
    optimizers_[free_name(name)] = &optimizer;
  }
  void add_state(const std::string& name, State state) { states_[free_name(name)] = std::move(state); }

  /// This rank's content. The tensors are the models' and optimizers' own, not copies.
  [[nodiscard]] CheckpointContent gather() const {
    CheckpointContent content;
    content.state = {{"run", run_->save_state()},
                     {"arguments", run_->args()},
                     {"metadata", run_->metadata()},
                     {"states", nlohmann::json::object()}};
    if (group().rank() == 0) {
      for (const auto& [name, tensors] : models_) content.files[name] = tensors();
      for (const auto& [name, optimizer] : optimizers_) {
        content.state["optimizers"][name] = state_of(*optimizer).save(content.files[name]);
      }
    }
    for (const auto& [name, state] : states_) content.state["states"][name] = state.save();
    change_leaves(content.state["states"], wrap_non_finite);
    content.files[random_file_of(0)] = RandomState::now(device()).states();
    return content;
  }

  /// What can refuse the checkpoint comes first, so that a refusal changes as little as it can.
  void load(const std::filesystem::path& folder) {
    nlohmann::json saved = read_json("Checkpoints", folder / checkpoint_state_file);
    const nlohmann::json runs = of_each_rank(saved, "/run");
    const bool ranks_changed = std::ssize(runs) != group().size();
    compare_arguments(saved.at("arguments"), run_->args(), ranks_changed, warner());
    if (ranks_changed && group().rank() == 0) {
      warn(change_of_ranks(std::ssize(runs), count_from_json(saved.at("arguments").at("gradient_accumulation_steps")),
                           group().size(), run_->args().gradient_accumulation_steps));
    }
    for_each_change(saved.at("metadata"), run_->metadata(),
                    [this](const auto& key, const auto& was, const auto& is) { warn(inexact_resume(key, was, is)); });
    for (const auto& [name, optimizer] : optimizers_) state_of(*optimizer).check(saved.at("optimizers").at(name));
    for (const auto& [name, state] : states_) {
      nlohmann::json of_ranks = of_each_rank(saved, "/states/" + name);
      change_leaves(of_ranks, unwrap_non_finite);
      load_state(state, of_ranks);
    }
    load_models(folder);
    for (const auto& [name, optimizer] : optimizers_) {
      const std::filesystem::path file = tensor_file(folder, name);
      state_of(*optimizer)
          .load(saved.at("optimizers").at(name),
                std::filesystem::exists(file) ? read_safetensors(file).tensors : TensorsByName{});
    }
    run_->load_state(runs, folder);
    const auto rank = static_cast<std::size_t>(group().rank());
    random_state_ = rank < runs.size()
                        ? RandomState{device(), read_safetensors(tensor_file(folder, random_file_of(rank))).tensors}
                        : RandomState::now(device());
    restore_random_state();
  }

  void load_models(const std::filesystem::path& folder) const {
    for (const auto& [name, collect] : models_) {
      if (const auto tensors = collect(); !tensors.empty()) load_safetensors(tensors, tensor_file(folder, name));
    }
  }

  /// Does nothing unless a checkpoint was loaded.
  void restore_random_state() const {
    if (random_state_) random_state_->restore();
  }

  [[nodiscard]] c10::Device device() const {
    std::vector<at::Tensor> all;
    for (const auto& [model, tensors] : models_) {
      for (const auto& [name, tensor] : tensors()) all.push_back(tensor);
    }
    return training_device(all);
  }

 private:
  [[nodiscard]] Group& group() const { return run_->context().group; }
  void warn(const std::string& message) const { run_->context().warn(message); }
  [[nodiscard]] OptimizerState::Warn warner() const {
    return [this](const std::string& message) { warn(message); };
  }

  [[nodiscard]] std::string free_name(const std::string& name) const {
    if (name.empty() || name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos) {
      fail("Checkpoints", "a name is made of a-z, 0-9 and _, got '{}'", printable(name));
    }
    if (name == random_file_of(0) || models_.contains(name) || optimizers_.contains(name) || states_.contains(name)) {
      fail("Checkpoints", "the name '{}' is taken", name);
    }
    return name;
  }

  [[nodiscard]] OptimizerState state_of(torch::optim::Optimizer& optimizer) const {
    OptimizerState::Names names;
    for (const auto& [model, tensors] : models_) {
      for (const auto& [name, tensor] : tensors()) {
        names.emplace(tensor.unsafeGetTensorImpl(), fmt::format("{}.{}", model, name));
      }
    }
    return {optimizer, names, warner()};
  }

  void load_state(const State& state, const nlohmann::json& of_ranks) const {
    if (state.load_of_ranks && std::ssize(of_ranks) != group().size()) {
      state.load_of_ranks(of_ranks);
      return;
    }
    const auto rank = static_cast<std::size_t>(group().rank());
    state.load(of_ranks[rank < of_ranks.size() ? rank : 0]);
  }

  Run* run_;
  std::map<std::string, std::function<TensorsByName()>> models_;
  std::map<std::string, torch::optim::Optimizer*> optimizers_;
  std::map<std::string, State> states_;
  std::optional<RandomState> random_state_;
};

}  // namespace torchtally::detail
