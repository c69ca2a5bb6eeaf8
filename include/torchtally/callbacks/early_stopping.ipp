#pragma once

#include <fmt/format.h>

#include <optional>
#include <string>
#include <utility>

#include "torchtally/callbacks/early_stopping.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/non_finite.hpp"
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
  if (improves(*value)) {
    progress_.best = value;
    progress_.waited = 0;
  } else if (++progress_.waited >= options_.patience) {
    detail::stop_for_good(ctx.control,
                          fmt::format("early stopping: {} did not improve in {} evaluation{}", progress_.metric,
                                      progress_.waited, progress_.waited > 1 ? "s" : ""));
  }
}

TORCHTALLY_INLINE void EarlyStopping::on_train_end(Context& ctx) {
  if (!progress_.has_begun() && !ctx.control.killed) metric_.warn_of_absence(ctx, "EarlyStopping");
}

TORCHTALLY_INLINE std::string EarlyStopping::name() const { return "EarlyStopping"; }

TORCHTALLY_INLINE nlohmann::json EarlyStopping::save_state() const {
  nlohmann::json state{{"metric", progress_.metric}, {"waited", progress_.waited}};
  if (progress_.best) state["best"] = *progress_.best;
  return state;
}

TORCHTALLY_INLINE void EarlyStopping::load_state(const nlohmann::json& state) {
  progress_ = {.metric = state.at("metric").get<std::string>(), .waited = detail::count_from_json(state.at("waited"))};
  if (state.contains("best")) progress_.best = state["best"].get<double>();
}

TORCHTALLY_INLINE bool EarlyStopping::improves(double value) const {
  if (!progress_.best) return !detail::is_nan(value);
  return detail::is_above(metric_.should_rise() ? value - *progress_.best : *progress_.best - value,
                          options_.threshold);
}

}  // namespace torchtally
