#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <string>

#include "torchtally/core/callback.hpp"
#include "torchtally/core/step_profile.hpp"
#include "torchtally/detail/face/torch_recipes.hpp"
#include "torchtally/torch/detail/face/model.hpp"

namespace torchtally {

namespace detail {
Recipe make_profile_recipe();
// Set here and not in the .ipp file, which a linker leaves out of a program that uses nothing else of it.
inline const bool profile_recipe_is_set = (profile_recipe = make_profile_recipe) != nullptr;
}  // namespace detail

/// How much Profile may cost.
struct ProfileOptions {
  /// The share of the run's time that Profile may take, above 0 and at most 1. With a larger budget, more steps are
  /// recorded. A short run pays more than the budget, and so do the steps of a Trace.
  double budget = 0.005;
};

/// Records the operators of some steps, and fills TrainOutput::profile.
///
///     trainer.add_callback(tt::Profile{});
///     run.add_callback(tt::Profile{model});  // In your own loop.
///
/// The profile shows why the run is below the device's peak rate, the time of each operator and module, what holds the
/// memory, and what waits for the device. The model needs no change.
///
/// While another profiler runs, Profile records nothing, and warns. If Profile fails, the run goes on without a
/// profile. With several ranks, each has the profile of its own steps. docs/profile.md has the method and its limits.
class Profile : public Callback {
 public:
  /// Profiles the Trainer's model, or a module that is attached to the run. With no model, the profile has no modules.
  /// Throws an InputError for a budget out of range.
  explicit Profile(ProfileOptions options = {});

  /// Profiles `model`, which is a module, a TorchScript module, or a holder or pointer of one. It is borrowed, and must
  /// outlive the run. Put several models into a torch::nn::ModuleDict.
  template <detail::ModelLike Model>
  explicit Profile(const Model& model, ProfileOptions options = {}) : Profile(options) {
    model_ = detail::handle_of(model);
    kept_alive_ = model_->owner();
  }

  /// The options that were last given.
  [[nodiscard]] const ProfileOptions& options() const { return options_; }
  /// Replaces the options, from the next run on. Throws as the constructor does.
  void set_options(const ProfileOptions& options);

  /// Starts afresh, also after a resume. Warns if the run cannot be profiled.
  void on_train_begin(Context& ctx) override;
  /// Measures the device's memory, once in a process, and makes the profile.
  void on_train_end(Context& ctx) override;
  /// Makes the profile of the steps that were finished. If memory ran out in your own loop, a warning says what held
  /// the memory.
  void on_exception(Context& ctx, std::exception_ptr error) override;

  /// True, because Profile reads what Mfu writes, and must measure after the memory callbacks have read their peaks.
  [[nodiscard]] bool fires_last() const override { return true; }
  /// Gives "Profile".
  [[nodiscard]] std::string name() const override;

 private:
  ProfileOptions options_;
  std::optional<detail::ModelHandle> model_;
  std::shared_ptr<const void> kept_alive_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/profile.ipp"
#endif
