#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/callback.hpp"
#include "torchtally/core/json.hpp"
#include "torchtally/detail/face/watched_metric.hpp"

namespace torchtally {

/// What EarlyStopping watches, and how long it waits.
struct EarlyStoppingOptions {
  /// The key of the eval records to watch. Its `eval_` may be left out. If empty, it is `metric_for_best_model`, or
  /// else `eval_loss`.
  std::string metric{};
  /// The run stops after this many evaluations in a row without an improvement. At least 1.
  std::int64_t patience = 1;
  /// An improvement must beat the last improvement by more than this, in the metric's unit. Finite, and at least 0.
  double threshold = 0;
  /// Whether a higher value is an improvement. If unset, the training argument of this name decides, provided that it
  /// is about the same metric. Otherwise higher is better, unless the metric's name ends in "loss".
  std::optional<bool> greater_is_better{};
};

/// Stops a run whose evaluations have ceased to improve.
///
///     trainer.add_callback(tt::EarlyStopping{{.metric = "eval_loss", .patience = 3}});
///
/// NaN is never an improvement. The run counts as finished, so a resume from its last step ends at once.
class EarlyStopping : public Callback {
 public:
  /// Throws an InputError if `patience` or `threshold` is out of range.
  explicit EarlyStopping(EarlyStoppingOptions options = {});

  /// Forgets the best value, unless the run resumes with the same metric.
  void on_train_begin(Context& ctx) override;
  /// Compares the evaluation with the best so far. An evaluation without the metric does not count.
  void on_evaluate(Context& ctx) override;
  /// Writes the best evaluation into the summary, unless the summary already has the evaluation of the best checkpoint.
  /// Warns if no evaluation had the metric, and names the nearest key.
  void on_train_end(Context& ctx) override;

  /// True, so that the metric may be one that another callback writes.
  [[nodiscard]] bool fires_last() const override { return true; }
  /// Gives "EarlyStopping".
  [[nodiscard]] std::string name() const override;
  /// Saves the metric's name, its last improvement, the number of evaluations since then, and the best evaluation.
  [[nodiscard]] nlohmann::json save_state() const override;
  /// A resumed run goes on counting from this state.
  void load_state(const nlohmann::json& state) override;

 private:
  using Figure = std::pair<std::string, double>;

  struct Evaluation {
    std::int64_t step = 0;
    Figure deciding{};
    std::vector<Figure> figures{};
  };

  struct Progress {
    std::string metric{};
    std::optional<double> best{};
    std::int64_t waited = 0;
    std::optional<Evaluation> best_evaluation{};  // Even if it gained less than the threshold.

    [[nodiscard]] bool has_begun() const { return best || waited > 0; }
  };

  void keep_if_best(const Context& ctx, const Figure& deciding);
  [[nodiscard]] bool beats(double value, std::optional<double> bar, double margin) const;

  EarlyStoppingOptions options_;
  detail::WatchedMetric metric_;
  Progress progress_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/callbacks/early_stopping.ipp"
#endif
