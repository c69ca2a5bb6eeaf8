#pragma once

#include <fmt/format.h>

#include <algorithm>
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
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/figures/exact_json.hpp"
#include "torchtally/detail/folder/secrets.hpp"
#include "torchtally/torch/detail/checkpoint/callback_tensors.hpp"
#include "torchtally/torch/detail/checkpoint/model_state.hpp"
#include "torchtally/torch/detail/checkpoint/optimizer_state.hpp"
#include "torchtally/torch/detail/checkpoint/part_names.hpp"
#include "torchtally/torch/detail/checkpoint/random_state.hpp"
#include "torchtally/torch/detail/checkpoint/tensor_variable.hpp"
#include "torchtally/torch/footprint.hpp"
#include "torchtally/torch/reduce_on_plateau.hpp"

namespace torchtally::detail {

/// All that a checkpoint holds: the run, the generators, and what was added. gather() and load() are the two places
/// that a new kind of content goes.
class CheckpointParts {
 public:
  struct State {
    std::function<nlohmann::json()> save;
    std::function<void(const nlohmann::json&)> load;
    /// Gets an array of every rank's state after a change in the number of ranks. May be empty.
    std::function<void(const nlohmann::json&)> load_of_ranks{};
    bool is_a_scheduler = false;
  };

  explicit CheckpointParts(Run& run) : run_(&run) {}

  /// How many of the states the Trainer has added for itself.
  std::size_t states_of_the_loop = 0;

  void add_model(const std::string& name, std::function<ModelHandle()> model, bool is_in_own_loop) {
    models_.emplace(names_.take(name), ModelState{name, std::move(model), is_in_own_loop});
  }
  void add_optimizer(const std::string& name, std::function<torch::optim::Optimizer&()> optimizer) {
    const auto warn = [run = run_](const std::string& message) { run->context().warn(message); };
    optimizers_.emplace(names_.take(name), OptimizerState{name, std::move(optimizer), warn});
  }
  void add_tensor(const std::string& name, at::Tensor& variable) {
    variables_.try_emplace(names_.take(name), name, variable);
  }
  void add_state(const std::string& name, State state) { states_[names_.take(name)] = std::move(state); }

  [[nodiscard]] const std::map<std::string, ModelState>& models() const { return models_; }
  [[nodiscard]] const std::map<std::string, State>& states() const { return states_; }
  [[nodiscard]] std::vector<std::pair<std::string, at::Tensor*>> variables() const {
    std::vector<std::pair<std::string, at::Tensor*>> all;
    all.reserve(variables_.size());
    for (const auto& [name, variable] : variables_) all.emplace_back(name, variable.address());
    return all;
  }

  /// Notes how the program has built each part, before a resume or training changes it. A part is noted once.
  void note_start() {
    for (auto& [name, model] : models_) model.note_start();
    for (auto& [name, variable] : variables_) variable.note_start();
    const KnownTensors known = known_tensors();
    for (auto& [name, optimizer] : optimizers_) optimizer.note_start(known);
  }

  /// What the program does between resume() and begin() is still part of how it builds its models.
  void note_ready() {
    note_start();
    for (auto& [name, model] : models_) model.note_ready();
  }

  /// After on_train_begin. `saved` is null unless the run has resumed.
  void note_begun(const SavedCheckpoint* saved) {
    for (auto& [name, model] : models_) model.note_begun();
    for (auto& [name, optimizer] : optimizers_) {
      const bool has_waited = saved != nullptr && optimizer.waits_for_the_hooks(*saved);
      if (saved == nullptr || has_waited) optimizer.note_begun(known_tensors());
      if (!has_waited) continue;
      optimizer.check(*saved, known_tensors(saved));
      optimizer.load(*saved, known_tensors(saved), run_->args().use_new_optimizer_options);
    }
  }

  void warn_of_parameters_listed_twice() const {
    const KnownTensors known = known_tensors();
    for (const auto& [name, optimizer] : optimizers_) optimizer.warn_of_a_parameter_listed_twice(known);
  }

  [[nodiscard]] bool has_a_scheduler() const {
    return run_->find_callback<ReduceOnPlateau>() != nullptr ||
           std::ranges::any_of(states_, [](const auto& named) { return named.second.is_a_scheduler; });
  }

  /// Whether something has changed a learning rate, though nothing that could be a scheduler is saved.
  [[nodiscard]] bool lacks_a_scheduler() const {
    return !has_a_scheduler() && !has_a_state_of_the_user() &&
           std::ranges::any_of(optimizers_, [](const auto& named) { return named.second.has_changed_its_rate(); });
  }

  [[nodiscard]] bool has_a_script() const {
    return std::ranges::any_of(models_, [](const auto& named) { return named.second.model().is_a_script(); });
  }

  /// This rank's content. The tensors are the parts' own, not copies. `earlier` is the last checkpoint, or empty.
  [[nodiscard]] CheckpointContent gather(const std::filesystem::path& earlier) {
    CheckpointContent content;
    content.state = {{"run", run_->save_state()},
                     {"arguments", run_->args()},
                     {"metadata", run_->metadata()},
                     {"states", nlohmann::json::object()}};
    secrets::make_shareable(content.state["metadata"]);
    if (group().rank() == 0) gather_what_ranks_share(content, earlier);
    for (auto& [name, variable] : variables_) variable.save(content, is_optimized(variable.value()));
    for (const auto& [name, state] : states_) content.state["states"][name] = state.save();
    wrap_state(content.state["states"]);
    change_leaves(content.state["states"], wrap_non_finite);  // What was wrapped must still be within the limit.
    callback_tensors::save(*run_, content);
    content.files[random_file] = RandomState::now(device()).states();
    content.files_of_each_rank.emplace_back(random_file);
    content.pack();
    return content;
  }

  /// What can refuse the checkpoint comes first, so that a refusal changes as little as it can.
  void load(const SavedCheckpoint& saved) {
    note_start();
    for (const auto& [name, optimizer] : optimizers_) {
      if (!optimizer.waits_for_the_hooks(saved)) optimizer.check(saved, known_tensors(&saved));
    }
    for (const auto& [name, model] : models_) model.check(saved);
    warn_of_parts_left_over(saved);
    for (const auto& [name, state] : states_) load_state(name, state, saved);
    for (auto& [name, model] : models_) model.load(saved);
    for (const auto& [name, variable] : variables_) {
      if (!variable.is_in(saved)) warn_of_a_new_part(name);
    }
    load_variables(saved);
    for (auto& [name, optimizer] : optimizers_) {
      if (optimizer.waits_for_the_hooks(saved)) continue;
      optimizer.load(saved, known_tensors(&saved), run_->args().use_new_optimizer_options);
    }
    run_->load_state(saved.of_each_rank("/run"), saved.folder());
    random_state_ = random_state_in(saved);
    restore_random_state();
  }

  /// All that was trained, without what only further training needs.
  void load_weights(const SavedCheckpoint& saved) const {
    for (const auto& [name, model] : models_) model.load_tensors(saved);
    load_variables(saved);
    for (const auto& [name, optimizer] : optimizers_) optimizer.load_loose_parameters(saved, known_tensors(&saved));
    callback_tensors::load_averages(*run_, saved);
  }

  /// Does nothing unless a checkpoint was loaded.
  void restore_random_state() const {
    if (random_state_) random_state_->restore();
  }

  [[nodiscard]] c10::Device device() const {
    std::vector<at::Tensor> all;
    for (const auto& [name, tensor] : known_tensors().by_name) {
      if (tensor.defined()) all.push_back(tensor);
    }
    for (const auto& [name, optimizer] : optimizers_) {
      for (const auto& group : optimizer.optimizer().param_groups()) {
        all.insert(all.end(), group.params().begin(), group.params().end());
      }
    }
    return training_device(all);
  }

 private:
  [[nodiscard]] Group& group() const { return run_->context().group; }
  void warn(const std::string& message) const { run_->context().warn(message); }

  /// A variable that `saved` lacks went by its position in the optimizer then.
  [[nodiscard]] KnownTensors known_tensors(const SavedCheckpoint* saved = nullptr) const {
    KnownTensors known;
    for (const auto& [model_name, model] : models_) {
      for (const auto& [name, tensor] : model.tensors()) known.add(fmt::format("{}.{}", model_name, name), tensor);
    }
    for (const auto& [name, variable] : variables_) {
      if (saved == nullptr || variable.is_in(*saved)) known.add(name, variable.value());
    }
    return known;
  }

  [[nodiscard]] bool is_optimized(const at::Tensor& tensor) const {
    for (const auto& [name, optimizer] : optimizers_) {
      for (const auto& group : optimizer.optimizer().param_groups()) {
        if (std::ranges::any_of(group.params(), [&](const at::Tensor& each) { return each.is_same(tensor); }))
          return true;
      }
    }
    return false;
  }

  /// Whether the user saves something that could be a scheduler.
  [[nodiscard]] bool has_a_state_of_the_user() const {
    const auto is_the_users = [](const Listener& listener) {
      const Callback* callback = listener.callback.get();
      return callback != nullptr && !type_name(typeid(*callback)).starts_with("torchtally::") &&
             !callback->save_state().is_null();
    };
    return states_.size() > states_of_the_loop || std::ranges::any_of(RunAccess::listeners(*run_), is_the_users);
  }

  void gather_what_ranks_share(CheckpointContent& content, const std::filesystem::path& earlier) {
    const bool links = run_->args().save_frozen_weights_once;
    for (auto& [name, model] : models_) {
      model.save(content, links ? std::optional{earlier} : std::nullopt);
      content.state["models"].push_back(name);
    }
    const KnownTensors known = known_tensors();
    for (auto& [name, optimizer] : optimizers_) optimizer.save(content, known);
    content.is_finite = has_finite_weights(known);
  }

  /// Of what is trained, as a buffer such as a mask may be infinite on purpose.
  [[nodiscard]] bool has_finite_weights(KnownTensors known) const {
    for (const auto& [name, optimizer] : optimizers_) {
      known.by_name.merge(OptimizerGroups{optimizer.optimizer(), known}.loose);
    }
    return std::ranges::all_of(known.by_name, [](const auto& named) {
      const at::Tensor& weight = named.second;
      if (!is_storable(weight) || !weight.requires_grad() || weight.numel() == 0) return true;
      const at::Tensor plain = weight.detach();
      if (plain.is_complex() || plain.element_size() == 1) return !plain.isnan().any().item<bool>();
      const auto [least, most] = plain.aminmax();  // One pass, and no copy.
      return is_finite(least.item<double>()) && is_finite(most.item<double>());
    });
  }

  void load_state(const std::string& name, const State& state, const SavedCheckpoint& saved) const {
    if (!saved.state().at("states").contains(name)) {
      if (!state.is_a_scheduler) fail("Checkpoints", "it has no state named '{}'", name);
      warn_of_a_new_part(name);
      return;
    }
    const bool has_other_ranks = state.load_of_ranks && std::cmp_not_equal(saved.ranks(), group().size());
    nlohmann::json value = has_other_ranks ? saved.of_each_rank("/states/" + name) : saved.own().at("states").at(name);
    unwrap_state(value);
    (has_other_ranks ? state.load_of_ranks : state.load)(value);
  }

  void load_variables(const SavedCheckpoint& saved) const {
    const c10::Device training = device();
    for (const auto& [name, variable] : variables_) {
      if (variable.is_in(saved)) variable.load(saved, training, is_optimized(variable.value()));
    }
  }

  [[nodiscard]] RandomState random_state_in(const SavedCheckpoint& saved) const {
    const auto rank = static_cast<std::size_t>(group().rank());
    if (rank >= saved.ranks()) return RandomState::now(device());
    return RandomState{device(), saved.read(file_of_rank(random_file, rank))};
  }

  void warn_of_a_new_part(const std::string& name) const {
    warn(
        fmt::format("[Checkpoints] the checkpoint has no '{}', which therefore starts as it was built; later "
                    "checkpoints will have it",
                    name));
  }

  void warn_of_parts_left_over(const SavedCheckpoint& saved) const {
    for (const std::string kind : {"models", "optimizers", "tensors", "states"}) {
      for (const auto& part : member_of(saved.state(), kind).items()) {
        const std::string name = kind == "models" ? part.value().get<std::string>() : part.key();
        if (names_.contains(name)) continue;
        warn(fmt::format("[Checkpoints] the saved '{}' is unused, as it was not added; add it for an exact resume",
                         printable(name)));
      }
    }
  }

  Run* run_;
  PartNames names_;
  std::map<std::string, ModelState> models_;
  std::map<std::string, OptimizerState> optimizers_;
  std::map<std::string, TensorVariable> variables_;
  std::map<std::string, State> states_;
  std::optional<RandomState> random_state_;
};

}  // namespace torchtally::detail
