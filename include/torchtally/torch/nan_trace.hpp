#pragma once

#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "torchtally/core/callback.hpp"
#include "torchtally/detail/face/torch_recipes.hpp"
#include "torchtally/torch/detail/face/model.hpp"

namespace torchtally {
namespace detail {
namespace nan_trace {
class Inquiry;
class OwnLoopWatch;
}  // namespace nan_trace

Recipe make_nan_trace_recipe();
// Set here and not in the .ipp file, which a linker leaves out of a program that uses nothing else of it.
inline const bool nan_trace_recipe_is_set = (nan_trace_recipe = make_nan_trace_recipe) != nullptr;
}  // namespace detail

/// Names the operator and the module that made a run's first NaN or infinity, in a warning, in the summary's
/// `nonfinite_origin` keys and in a finding.
///
///     trainer.add_callback(tt::NanTrace{});
///
/// As long as the loss and the gradients are finite, NanTrace checks nothing else. On an accelerator, that check takes
/// at most one wait a step.
///
/// When a loss or a gradient is not finite, the Trainer replays that step before the weights change, and puts back what
/// the replay changed. The step function is called again, so what it does to variables of its own happens twice. A loop
/// of your own cannot be replayed, and the steps after the bad one are checked instead.
class NanTrace : public Callback {
 public:
  /// Watches the Trainer's model, or the module that is attached to the run.
  NanTrace() = default;
  /// Watches the model of your own loop. It borrows a module, a TorchScript module, or what a holder or pointer refers
  /// to.
  template <detail::ModelLike Model>
  explicit NanTrace(Model& model) : model_(detail::handle_of(model)) {}

  /// Starts to watch.
  void on_train_begin(Context& ctx) override;
  /// Checks the last steps, whose results an accelerator had not yet reported.
  void on_train_end(Context& ctx) override;

  /// Gives "NanTrace".
  [[nodiscard]] std::string name() const override;
  /// Saves what has been found. Gives null if nothing has.
  [[nodiscard]] nlohmann::json save_state() const override;
  /// A resumed run keeps what was found before its checkpoint.
  void load_state(const nlohmann::json& state) override;

 private:
  std::optional<detail::ModelHandle> model_;
  Logs loaded_;
  std::shared_ptr<detail::nan_trace::Inquiry> inquiry_;
  std::weak_ptr<detail::nan_trace::OwnLoopWatch> own_loop_;  // The run holds it.
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/nan_trace.ipp"
#endif
