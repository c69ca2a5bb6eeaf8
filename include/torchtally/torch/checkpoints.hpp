#pragma once

#include <torch/optim/optimizer.h>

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
#include "torchtally/torch/footprint.hpp"
#include "torchtally/torch/safetensors.hpp"

namespace torchtally {
namespace detail {
class BestCheckpoint;
class CheckpointParts;
class CheckpointWriter;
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
/// ranks, each rank makes these calls. The first rank's models and optimizers are saved, and each rank's own
/// generators and states.
///
/// Each model, optimizer and state has a name of its own, made of a-z, 0-9 and _. Any other name is refused with an
/// InputError, and so is "random".
class Checkpoints {
 public:
  /// Call this before Run::begin(). Throws an InputError if the arguments ask for checkpoints and have no output_dir.
  explicit Checkpoints(Run& run);

  /// Also adds the model as "model" and the optimizer as "optimizer".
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
  /// NAME.safetensors.
  template <detail::ModelLike Model>
  void add_model(const std::string& name, Model& model) {
    add_weights(name, detail::weights_of(detail::module_of(model)));
  }

  /// Adds an optimizer, whose tensors go to NAME.safetensors. On a resume, the saved options, the learning rate among
  /// them, replace the options that the optimizer was built with.
  void add_optimizer(const std::string& name, torch::optim::Optimizer& optimizer);

  /// Adds an object whose state goes to state.json. After a change in the number of ranks, a new rank gets the first
  /// rank's state. An object that can do better has load_states_of_ranks(json), which then gets an array of all states.
  template <Stateful T>
  void add_state(const std::string& name, T& object) {
    LoadState load_of_ranks;
    if constexpr (requires(const nlohmann::json& states) { object.load_states_of_ranks(states); }) {
      load_of_ranks = [&object](const nlohmann::json& states) { object.load_states_of_ranks(states); };
    }
    add_state_functions(
        name, [&object] { return nlohmann::json(object.save_state()); },
        [&object](const nlohmann::json& state) { object.load_state(state); }, std::move(load_of_ranks));
  }

  /// Loads the checkpoint that resume_from_checkpoint names, and gives its folder, or nothing for a fresh start. Call
  /// this before Run::begin(). Throws an InputError if the checkpoint is damaged or does not fit what was added.
  std::optional<std::filesystem::path> resume();

  /// Gives the generators their saved state, as resume() does last. Call this if you draw numbers after resume(), as by
  /// skipping through a shuffled loader. Does nothing after a fresh start.
  void restore_random_state() const;

  /// Writes checkpoint-STEP and fires on_save. Call this between steps. It first waits for the last write, and throws
  /// that write's error. Without an output_dir it only warns.
  ///
  /// The write goes on in the background where save_in_background and the free memory allow. The output folder stays
  /// locked until that write ends, even if the run is over sooner.
  void save();

  /// Throws the error of a background write that has failed. It does not wait, so it may be called at each step.
  void poll();

  /// Waits for the last write and throws its error. Then loads the best weights, if load_best_model_at_end asks for
  /// them. Call this before Run::end().
  void finish();

 private:
  friend class detail::TrainingLoop;
  using LoadState = std::function<void(const nlohmann::json&)>;

  void add_weights(const std::string& name, detail::WeightsOfModel weights);
  std::optional<std::filesystem::path> find_and_load();
  void add_state_functions(const std::string& name, std::function<nlohmann::json()> save_state, LoadState load_state,
                           LoadState load_of_ranks);

  Run* run_;
  std::shared_ptr<detail::BestCheckpoint> best_;  // Null unless the arguments ask for the best checkpoint.
  std::unique_ptr<detail::CheckpointParts> parts_;
  std::unique_ptr<detail::CheckpointWriter> writer_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/checkpoints.ipp"
#endif
