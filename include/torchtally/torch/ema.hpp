#pragma once

#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>

#include "torchtally/detail/face/torch_recipes.hpp"
#include "torchtally/torch/detail/face/model.hpp"
#include "torchtally/torch/tensor_callback.hpp"

namespace torchtally {
namespace detail {
Recipe make_ema_recipe();
inline const bool ema_recipe_is_set = (ema_recipe = make_ema_recipe) != nullptr;
}  // namespace detail

/// How Ema averages, and what the average is for.
struct EmaOptions {
  /// The share of the average that each update keeps, from 0 to 1.
  double decay = 0.999;
  /// The Trainer's evaluations, evaluate() and predict() use the average in place of the model's own parameters.
  bool evaluate = false;
};

/// Keeps an exponential moving average of a model's parameters, as PyTorch's AveragedModel does.
///
///     tt::Ema& ema = trainer.add_callback(tt::Ema{{.decay = 0.999, .evaluate = true}});
///
/// The first update copies the parameters. A skipped step does not update the average. Buffers are not averaged, and
/// nor is a parameter that is itself a sparse tensor. The average is on the parameters' device, in at least float32.
/// Training never uses the average.
class Ema : public TensorCallback {
 public:
  /// Averages the Trainer's model, or the module that is attached to the run. Throws an InputError for a wrong `decay`.
  explicit Ema(EmaOptions options = {});
  /// Averages another model, or a part of a model. It borrows a module, a TorchScript module, or what a holder or
  /// pointer refers to.
  template <detail::ModelLike Model>
  explicit Ema(Model& model, EmaOptions options = {}) : Ema(options) {
    model_ = detail::handle_of(model);
  }

  /// Puts the average into the model in place of its parameters, for as long as you hold the result. Call it between
  /// steps or after training. Before the first update it does nothing.
  [[nodiscard]] std::shared_ptr<void> use() const;
  /// The options that the constructor was given.
  [[nodiscard]] const EmaOptions& options() const { return options_; }

  /// Finds the parameters. Throws an InputError if there is no model, or if a saved average does not fit the model.
  void on_train_begin(Context& ctx) override;
  /// Notes that the step has changed the weights.
  void on_optimizer_step(Context& ctx) override;
  /// Updates the average. In a loop that never calls Run::optimizer_step(), every step counts.
  void on_step_end(Context& ctx) override;

  /// Gives "Ema".
  [[nodiscard]] std::string name() const override;
  /// Saves whether the loop calls Run::optimizer_step(). The average itself is in save_tensors().
  [[nodiscard]] nlohmann::json save_state() const override;
  /// Restores what save_state() gave.
  void load_state(const nlohmann::json& state) override;
  /// The average, by the parameters' names. It is empty before the first update.
  [[nodiscard]] std::map<std::string, at::Tensor> save_tensors() const override { return averages_; }
  /// Replaces the average.
  void load_tensors(const std::map<std::string, at::Tensor>& tensors) override;

 private:
  void find_parameters(const Context& ctx);
  void require_a_fitting_average() const;
  void update();

  EmaOptions options_;
  std::optional<detail::ModelHandle> model_;
  std::map<std::string, at::Tensor> parameters_;
  std::map<std::string, at::Tensor> averages_;
  bool was_loaded_ = false;
  bool loop_tells_of_updates_ = false;
  bool step_has_updated_ = false;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/ema.ipp"
#endif
