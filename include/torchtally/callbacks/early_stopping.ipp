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

namespace torchtally {

TORCHTALLY_INLINE EarlyStopping::EarlyStopping(EarlyStoppingOptions options) : options_(std::move(options)) {
  if (options_.patience < 1) detail::fail("EarlyStopping", "patience must be at least 1, got {}", options_.patience);
  if (!detail::is_finite(options_.threshold) || options_.threshold < 0) {
    detail::fail("EarlyStopping", "threshold must be a finite number, at least 0, got {}", options_.threshold);
  }
}

TORCHTALLY_INLINE void EarlyStopping::on_train_begin(Context& ctx) {
  metric_ = {ctx.args, options_.metric, options_.greater_is_better};
  if (!ctx.state.resumed || progress_.metric != metric_.key()) progress_ = {.metric = metric_.key()};
}

TORCHTALLY_INLINE void EarlyStopping::on_evaluate(Context& ctx) {
  const std::optional<double> value = metric_.read(ctx);
  if (!value) return;
  const std::string key = ctx.logs.number(metric_.key()) ? metric_.key() : detail::as_eval_key(metric_.key());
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
  if (!progress_.has_begun() && !ctx.control.killed) metric_.warn_of_absence(ctx, "EarlyStopping");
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

// A state of an earlier release has the value to beat, but not its evaluation.
TORCHTALLY_INLINE void EarlyStopping::keep_if_best(const Context& ctx, const Figure& deciding) {
  std::optional<Evaluation>& best = progress_.best_evaluation;
  if (!beats(deciding.second, best ? best->deciding.second : progress_.best, 0)) return;
  best = {ctx.state.global_step, deciding, detail::numbers_in(ctx.logs)};
}

TORCHTALLY_INLINE bool EarlyStopping::beats(double value, std::optional<double> bar, double margin) const {
  if (!bar) return !detail::is_nan(value);
  return detail::is_above(metric_.should_rise() ? value - *bar : *bar - value, margin);
}

}  // namespace torchtally
