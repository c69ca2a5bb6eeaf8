#pragma once

#include <torch/optim/optimizer.h>

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>

#include "torchtally/core/callback.hpp"
#include "torchtally/detail/face/torch_recipes.hpp"
#include "torchtally/detail/face/watched_metric.hpp"

namespace torchtally {
namespace detail {
Recipe make_reduce_on_plateau_recipe();
inline const bool reduce_on_plateau_recipe_is_set =
    (reduce_on_plateau_recipe = make_reduce_on_plateau_recipe) != nullptr;
}  // namespace detail

/// What ReduceOnPlateau watches, and when it cuts. The numbers have PyTorch's meanings and defaults.
struct ReduceOnPlateauOptions {
  /// A key of the eval records, chosen as for EarlyStopping.
  std::string metric{};
  /// What a cut multiplies the learning rates by. Above 0 and below 1.
  double factor = 0.1;
  /// How many evaluations in a row may pass without an improvement. The next such evaluation brings a cut.
  std::int64_t patience = 10;
  /// An improvement must beat the best value by more than this share of that value.
  double threshold = 1e-4;
  /// The evaluations after a cut that do not use up any patience.
  std::int64_t cooldown = 0;
  /// No cut takes a rate below this.
  double min_lr = 0;
  /// Whether a higher value is an improvement. If unset, it is decided as for EarlyStopping.
  std::optional<bool> greater_is_better{};
};

/// Cuts the learning rate of every parameter group when the evaluations cease to improve, as PyTorch's
/// ReduceLROnPlateau does.
///
///     trainer.add_callback(tt::ReduceOnPlateau{{.metric = "eval_loss", .factor = 0.5, .patience = 2}});
///
/// The Trainer's warm-up and decay multiply the rate that results.
class ReduceOnPlateau : public Callback {
 public:
  /// Steers the Trainer's optimizer, or the optimizer that is attached to the run. Throws an InputError for a wrong
  /// option.
  explicit ReduceOnPlateau(ReduceOnPlateauOptions options = {});
  /// Steers another optimizer, which it borrows.
  explicit ReduceOnPlateau(torch::optim::Optimizer& optimizer, ReduceOnPlateauOptions options = {})
      : ReduceOnPlateau(std::move(options)) {
    optimizer_ = &optimizer;
  }

  /// Forgets the best value, unless the run resumes with the same metric. Throws an InputError without an optimizer.
  void on_train_begin(Context& ctx) override;
  /// Compares the evaluation with the best so far, and cuts if that is due. All ranks go by the value of rank 0.
  void on_evaluate(Context& ctx) override;
  /// Warns if no evaluation had the metric, and names the nearest key.
  void on_train_end(Context& ctx) override;

  /// True, so that the metric may be one that another callback writes.
  [[nodiscard]] bool fires_last() const override { return true; }
  /// Gives "ReduceOnPlateau".
  [[nodiscard]] std::string name() const override;
  /// Saves the metric's name, its best value, and the counts of evaluations. The learning rates are saved with the
  /// optimizer.
  [[nodiscard]] nlohmann::json save_state() const override;
  /// A resumed run goes on counting from this state.
  void load_state(const nlohmann::json& state) override;

 private:
  struct Progress {
    std::string metric{};
    std::optional<double> best{};
    std::int64_t waited = 0;
    std::int64_t cooling = 0;
  };

  [[nodiscard]] torch::optim::Optimizer* optimizer(const Context& ctx) const;
  void note_absence(const Context& ctx);
  [[nodiscard]] bool improves(double value, double best) const;
  void cut(torch::optim::Optimizer& steered) const;

  ReduceOnPlateauOptions options_;
  torch::optim::Optimizer* optimizer_ = nullptr;
  detail::WatchedMetric metric_;
  Progress progress_;
  std::optional<std::int64_t> first_absent_at_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/reduce_on_plateau.ipp"
#endif
