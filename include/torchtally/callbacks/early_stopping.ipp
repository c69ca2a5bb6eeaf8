#pragma once

#include <fmt/format.h>

#include <optional>
#include <string>
#include <utility>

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
  std::optional<double> value = ctx.logs.number(progress_.metric);
  if (!value) value = ctx.logs.number(prefixed(progress_.metric));
  if (!value) {
    if (!progress_.has_begun()) note_keys(ctx.logs);
    return;
  }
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
  if (progress_.has_begun() || ctx.control.killed) return;
  const std::string nearest = detail::nearest_word(progress_.metric, progress_.other_keys);
  ctx.warn(fmt::format(R"([EarlyStopping] it had nothing to watch: no eval record had a number under "{}"{})",
                       progress_.metric, nearest.empty() ? "" : fmt::format(R"(; the nearest key is "{}")", nearest)));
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

TORCHTALLY_INLINE std::string EarlyStopping::prefixed(const std::string& key) {
  return key.starts_with("eval_") ? key : "eval_" + key;
}

TORCHTALLY_INLINE void EarlyStopping::note_keys(const Logs& logs) {
  progress_.other_keys.clear();
  for (const auto& entry : logs) progress_.other_keys.insert(entry.key);
}

TORCHTALLY_INLINE bool EarlyStopping::improves(double value) const {
  if (!progress_.best) return !detail::is_nan(value);
  return detail::is_above(greater_is_better_ ? value - *progress_.best : *progress_.best - value, options_.threshold);
}

}  // namespace torchtally
