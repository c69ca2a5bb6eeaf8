#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "torchtally/core/callback.hpp"
#include "torchtally/detail/face/torch_recipes.hpp"
#include "torchtally/torch/detail/face/model.hpp"

namespace torchtally {
namespace detail {
namespace layers {
class LayerNotes;
class LayerWatch;
}  // namespace layers

Recipe make_layer_stats_recipe();
// Set here and not in the .ipp file, which a linker leaves out of a program that uses nothing else of it.
inline const bool layer_stats_recipe_is_set = (layer_stats_recipe = make_layer_stats_recipe) != nullptr;
}  // namespace detail

/// Which steps LayerStats measures, and how finely.
struct LayerStatsOptions {
  /// Measures every so many steps; at least 1. If unset, it measures the steps that make a train record.
  std::optional<std::int64_t> steps{};
  /// Treats modules as one layer if so many leading parts of their dotted names agree. At least 1. With 2, all of
  /// "blocks.0" is one layer.
  std::optional<std::int64_t> depth{};
};

/// Logs each module's gradient norm before clipping, its weight norm and its update ratio.
///
///     trainer.add_callback(tt::LayerStats{});
///     run.add_callback(tt::LayerStats{model});  // In your own loop.
///
/// A finding names the layers that never get a gradient. A record has the figures of the last step that was measured.
/// The figures stay on the device until the record is made, so no step waits. A step that is measured holds a copy of
/// the weights that are not frozen.
///
/// If LayerStats fails, the run goes on with a warning. docs/unstable-training.md has the keys and the limits.
class LayerStats : public Callback {
 public:
  /// Measures the Trainer's model, or a module that is attached to the run. Throws an InputError for an option below 1.
  explicit LayerStats(LayerStatsOptions options = {});

  /// Measures `model`, which is a module, a TorchScript module, or a holder or pointer of one. It is borrowed, and must
  /// outlive the run. Put several models into a torch::nn::ModuleDict.
  template <detail::ModelLike Model>
  explicit LayerStats(const Model& model, LayerStatsOptions options = {}) : LayerStats(options) {
    model_ = detail::handle_of(model);
    kept_alive_ = model_->owner();
  }

  /// The options that were last given.
  [[nodiscard]] const LayerStatsOptions& options() const { return options_; }
  /// Replaces the options, from the next run on. Throws as the constructor does.
  void set_options(const LayerStatsOptions& options);

  /// Measures the gradients now. Most loops do not need this, because LayerStats measures the gradients as backward()
  /// leaves them, and takes a GradScaler's scale out. If your own loop makes gradients in another way, or averages them
  /// over ranks, call this in each step before clipping.
  void read_gradients() const;

  /// Starts to watch. Warns if the run has no model, or has another LayerStats.
  void on_train_begin(Context& ctx) override;
  /// Writes the figures of the last step that was measured, if no record has them yet.
  void on_log(Context& ctx) override;
  /// Writes the layers that never had a gradient into the summary.
  void on_train_end(Context& ctx) override;
  /// Writes the layers that never had a gradient into the summary of a run that failed.
  void on_exception(Context& ctx, std::exception_ptr error) override;

  /// Gives "LayerStats".
  [[nodiscard]] std::string name() const override;
  /// Saves which layers have had a gradient, and the figures that no record has yet.
  [[nodiscard]] nlohmann::json save_state() const override;
  /// A resumed run gives the records and the finding of the unbroken run.
  void load_state(const nlohmann::json& state) override;

 private:
  LayerStatsOptions options_;
  std::optional<detail::ModelHandle> model_;
  std::shared_ptr<const void> kept_alive_;
  std::shared_ptr<detail::layers::LayerNotes> loaded_;
  std::shared_ptr<detail::layers::LayerNotes> notes_;
  std::weak_ptr<detail::layers::LayerWatch> watch_;  // The run holds it.
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/layer_stats.ipp"
#endif
