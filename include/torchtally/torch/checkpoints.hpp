#pragma once

#include <torch/optim/optimizer.h>
#include <torch/optim/schedulers/lr_scheduler.h>
#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>

#include <concepts>
#include <filesystem>
#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>

#include "torchtally/core/json.hpp"
#include "torchtally/core/run.hpp"
#include "torchtally/torch/adamw.hpp"
#include "torchtally/torch/detail/face/model.hpp"
#include "torchtally/torch/detail/face/trainee.hpp"
#include "torchtally/torch/footprint.hpp"
#include "torchtally/torch/safetensors.hpp"
#include "torchtally/torch/tensor_callback.hpp"

namespace torchtally {
namespace detail {
class CheckpointKeeper;
class TrainerBase;
class TrainingLoop;
}  // namespace detail

/// Something that a checkpoint can carry as JSON, such as a GradScaler or a stream of data.
template <class T>
concept Stateful = requires(T& object, const nlohmann::json& state) {
  { object.save_state() } -> std::convertible_to<nlohmann::json>;
  object.load_state(state);
};

/// Saves and resumes a Run together with its models, optimizers and the random generators, as the Run's arguments ask.
/// The Trainer has this built in. In your own loop:
///
///     tt::Checkpoints checkpoints{run, model, optimizer};
///     checkpoints.resume();
///     run.begin();
///     ... if (run.should_save()) checkpoints.save(); ...
///     checkpoints.finish();
///     run.end();
///
/// Everything that Checkpoints is given is borrowed, and Checkpoints can be neither copied nor moved. With several
/// ranks, each rank makes these calls. The models and optimizers are saved from rank 0. The generators, tensors and
/// states are saved from every rank.
///
/// Each thing that is added has a name of its own, made of a-z, 0-9 and _. Any other name is refused with an
/// InputError, and so is "random".
class Checkpoints {
 public:
  /// Starts with nothing added. Make it before Run::begin(). Throws an InputError if the arguments ask for checkpoints
  /// and have no output_dir.
  explicit Checkpoints(Run& run);

  /// As the other constructor, and adds the model as "model" and the optimizer as "optimizer".
  template <detail::ModelLike Model>
  Checkpoints(Run& run, Model& model, torch::optim::Optimizer& optimizer) : Checkpoints(run) {
    add_model("model", model);
    add_optimizer("optimizer", optimizer);
  }

  Checkpoints(const Checkpoints&) = delete;
  Checkpoints& operator=(const Checkpoints&) = delete;

  /// Completes a checkpoint that is still being written, even as an exception unwinds. An error becomes a warning.
  ~Checkpoints();

  /// Adds a module, a TorchScript module, or a holder or pointer of one. Its parameters and buffers go to
  /// NAME.safetensors. A resume also restores what training has changed about it: shapes and types, requires_grad, the
  /// modes of its parts, rates of dropout, and momentums of batch norms.
  template <detail::ModelLike Model>
  void add_model(const std::string& name, Model& model) {
    add_module(name, detail::handle_of(model));
  }

  /// Adds an optimizer, whose tensors go to NAME.safetensors. A resume gives it the groups that training had made, and
  /// the saved options, such as the learning rate. To change an option, see
  /// TrainingArguments::use_new_optimizer_options.
  void add_optimizer(const std::string& name, torch::optim::Optimizer& optimizer);
  /// The same for a pointer to an optimizer, which training may set to a new optimizer of the same type.
  template <class Pointer>
    requires(detail::OptimizerLike<Pointer> && !std::derived_from<Pointer, torch::optim::Optimizer>)
  /// Adds an optimizer through a pointer. Training may set the pointer to a new optimizer of the same type.
  void add_optimizer(const std::string& name, Pointer& pointer) {
    follow_optimizer(name, [&pointer]() -> torch::optim::Optimizer& { return detail::optimizer_of(pointer); });
  }

  /// Adds a Tensor variable, which may be undefined, be reassigned or change its shape. Its value goes to
  /// NAME.safetensors, without its graph. An optimizer that trains the tensor holds the restored one after a resume.
  void add_tensor(const std::string& name, at::Tensor& variable);

  /// Adds one of LibTorch's schedulers, such as a StepLR, so that it goes on counting after a resume.
  void add_scheduler(const std::string& name, torch::optim::LRScheduler& scheduler);
  /// Adds LibTorch's plateau scheduler, so that it goes on from its saved state after a resume.
  void add_scheduler(const std::string& name, torch::optim::ReduceLROnPlateauScheduler& scheduler);
  /// Adds a scheduler of your own, which saves its whole state.
  template <Stateful T>
  void add_scheduler(const std::string& name, T& scheduler) {
    add_stateful(name, scheduler, /*is_a_scheduler=*/true);
  }

  /// Adds an object whose state goes to state.json.
  ///
  /// If the number of ranks has changed, a new rank gets the state of rank 0. To share the states out in another way,
  /// give the object a member `load_states_of_ranks(json)`, which then gets an array of all ranks' states.
  template <Stateful T>
  void add_state(const std::string& name, T& object) {
    add_stateful(name, object, /*is_a_scheduler=*/false);
  }

  /// Loads the checkpoint that resume_from_checkpoint names, and gives its folder, or nothing for a fresh start. Call
  /// this before Run::begin(). Throws an InputError if the checkpoint is damaged or does not fit what was added; the
  /// output folder is then as it was.
  std::optional<std::filesystem::path> resume();

  /// Gives the generators their saved state, as resume() does last. Call this if you draw numbers after resume(), as by
  /// skipping through a shuffled loader. Does nothing after a fresh start.
  void restore_random_state() const;

  /// Writes checkpoint-STEP and fires on_save. Call this between steps. It first waits for the last write, and throws
  /// that write's error. Without an output_dir it only warns.
  ///
  /// The write goes on in the background where save_in_background and the free memory allow. Run::end() waits for it.
  /// The output folder stays locked, and StopOnSignal's handlers stay, until that write ends, even if the run fails.
  void save();

  /// Throws the error of a background write that has failed. It does not wait, so it may be called at each step.
  void poll();

  /// Waits for the last write and throws its error. Then loads the best weights and tensors, if load_best_model_at_end
  /// asks for them. Call this before Run::end().
  void finish();

 private:
  friend class detail::TrainerBase;
  friend class detail::TrainingLoop;
  using LoadState = std::function<void(const nlohmann::json&)>;

  template <class T>
  void add_stateful(const std::string& name, T& object, bool is_a_scheduler) {
    LoadState load_of_ranks;
    if constexpr (requires(const nlohmann::json& states) { object.load_states_of_ranks(states); }) {
      load_of_ranks = [&object](const nlohmann::json& states) { object.load_states_of_ranks(states); };
    }
    add_state_functions(
        name, [&object] { return nlohmann::json(object.save_state()); },
        [&object](const nlohmann::json& state) { object.load_state(state); }, std::move(load_of_ranks), is_a_scheduler);
  }

  void add_module(const std::string& name, const detail::ModelHandle& model);
  void follow_model(const std::string& name, std::function<detail::ModelHandle()> model);
  void follow_optimizer(const std::string& name, std::function<torch::optim::Optimizer&()> optimizer);
  void add_state_functions(const std::string& name, std::function<nlohmann::json()> save_state, LoadState load_state,
                           LoadState load_of_ranks, bool is_a_scheduler);

  Run* run_;
  std::shared_ptr<detail::CheckpointKeeper> keeper_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/checkpoints.ipp"
#endif
