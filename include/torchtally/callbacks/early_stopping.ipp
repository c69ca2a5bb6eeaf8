#pragma once

#include <fmt/format.h>

#include <optional>
#include <string>
#include <utility>

#include "torchtally/callbacks/detail/best_figures.hpp"
#include "torchtally/callbacks/early_stopping.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/support/arguments.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/stop.hpp"
#include "torchtally/detail/support/words.hpp"

namespace torchtally {

TORCHTALLY_INLINE EarlyStopping::EarlyStopping(EarlyStoppingOptions options) : options_(std::move(options)) {
  if (options_.patience < 1) detail::fail("EarlyStopping", "patience must be at least 1, got {}", options_.patience);
  if (!detail::is_finite(options_.threshold) || options_.threshold < 0) {
    detail::fail("EarlyStopping", "threshold must be a finite number, at least 0, got {}", options_.threshold);
  }
}

TORCHTALLY_INLINE void EarlyStopping::on_train_begin(Context& ctx) {
  const std::string of_arguments =
      ctx.args.metric_for_best_model.empty() ? "eval_loss" : ctx.args.metric_for_best_model;
  const std::string metric = options_.metric.empty() ? of_arguments : options_.metric;
  std::optional<bool> given = options_.greater_is_better;
  if (!given && prefixed(metric) == prefixed(of_arguments)) given = ctx.args.greater_is_better;
  greater_is_better_ = detail::greater_is_better(metric, given);
  if (!ctx.state.resumed || progress_.metric != metric) progress_ = {.metric = metric};
}

TORCHTALLY_INLINE void EarlyStopping::on_evaluate(Context& ctx) {
  const std::string key = ctx.logs.number(progress_.metric) ? progress_.metric : prefixed(progress_.metric);
  const std::optional<double> value = ctx.logs.number(key);
  if (!value) {
    if (!progress_.has_begun()) note_keys(ctx.logs);
    return;
  }
  keep_if_best(ctx, {key, *value});
  if (beats(*value, progress_.best, options_.threshold)) {
    progress_.best = value;
    progress_.waited = 0;
  } else if (++progress_.waited >= options_.patience) {
    detail::stop_for_good(ctx.control,
                          fmt::format("early stopping: {} did not improve in {} evaluation{}", progress_.metric,
                                      progress_.waited, progress_.waited > 1 ? "s" : ""));
  }
}

TORCHTALLY_INLINE void EarlyStopping::on_train_end(Context& ctx) {
  if (const auto& best = progress_.best_evaluation; best && !ctx.logs.contains("best_step")) {
    detail::write_best_figures(ctx.logs, best->step, best->figures, best->deciding);
  }
  if (progress_.has_begun() || ctx.control.killed) return;
  const std::string nearest = detail::nearest_word(progress_.metric, progress_.other_keys);
  ctx.warn(fmt::format(R"([EarlyStopping] it had nothing to watch: no eval record had a number under "{}"{})",
                       progress_.metric, nearest.empty() ? "" : fmt::format(R"(; the nearest key is "{}")", nearest)));
}

TORCHTALLY_INLINE std::string EarlyStopping::name() const { return "EarlyStopping"; }

TORCHTALLY_INLINE nlohmann::json EarlyStopping::save_state() const {
  nlohmann::json state{{"metric", progress_.metric}, {"waited", progress_.waited}};
  if (progress_.best) state["best"] = *progress_.best;
  if (const auto& best = progress_.best_evaluation) {
    state["best_evaluation"] = {{"step", best->step}, {"deciding", best->deciding}, {"figures", best->figures}};
  }
  return state;
}

TORCHTALLY_INLINE void EarlyStopping::load_state(const nlohmann::json& state) {
  progress_ = {.metric = state.at("metric").get<std::string>(), .waited = detail::count_from_json(state.at("waited"))};
  if (state.contains("best")) progress_.best = state["best"].get<double>();
  if (const auto best = state.find("best_evaluation"); best != state.end()) {
    progress_.best_evaluation = {detail::count_from_json(best->at("step")), best->at("deciding").get<Figure>(),
                                 best->at("figures").get<std::vector<Figure>>()};
  }
}

TORCHTALLY_INLINE std::string EarlyStopping::prefixed(const std::string& key) {
  return key.starts_with("eval_") ? key : "eval_" + key;
}

TORCHTALLY_INLINE void EarlyStopping::note_keys(const Logs& logs) {
  progress_.other_keys.clear();
  for (const auto& entry : logs) progress_.other_keys.insert(entry.key);
}

// A state of an earlier release has the value to beat, but not its evaluation.
TORCHTALLY_INLINE void EarlyStopping::keep_if_best(const Context& ctx, const Figure& deciding) {
  std::optional<Evaluation>& best = progress_.best_evaluation;
  if (!beats(deciding.second, best ? best->deciding.second : progress_.best, 0)) return;
  best = {ctx.state.global_step, deciding, detail::numbers_in(ctx.logs)};
}

TORCHTALLY_INLINE bool EarlyStopping::beats(double value, std::optional<double> bar, double margin) const {
  if (!bar) return !detail::is_nan(value);
  return detail::is_above(greater_is_better_ ? value - *bar : *bar - value, margin);
}

}  // namespace torchtally
