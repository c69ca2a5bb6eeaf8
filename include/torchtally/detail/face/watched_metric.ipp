#pragma once

#include <fmt/format.h>

#include <optional>
#include <string>

#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/watched_metric.hpp"
#include "torchtally/detail/support/arguments.hpp"
#include "torchtally/detail/support/words.hpp"

namespace torchtally::detail {

TORCHTALLY_INLINE WatchedMetric::WatchedMetric(const TrainingArguments& args, const std::string& key,
                                               std::optional<bool> greater_is_better) {
  const std::string of_arguments = args.metric_for_best_model.empty() ? "eval_loss" : args.metric_for_best_model;
  key_ = key.empty() ? of_arguments : key;
  if (!greater_is_better && as_eval_key(key_) == as_eval_key(of_arguments)) greater_is_better = args.greater_is_better;
  should_rise_ = detail::greater_is_better(key_, greater_is_better);
}

TORCHTALLY_INLINE std::optional<double> WatchedMetric::read(const Context& ctx) {
  if (is_the_evaluation_on_start(ctx.args, ctx.state.global_step)) return std::nullopt;
  if (const auto value = ctx.logs.number(key_)) return value;
  if (const auto value = ctx.logs.number(as_eval_key(key_))) return value;
  other_keys_.clear();
  for (const auto& entry : ctx.logs) other_keys_.insert(entry.key);
  return std::nullopt;
}

TORCHTALLY_INLINE void WatchedMetric::warn_of_absence(const Context& ctx, std::string_view component) const {
  const std::string nearest = nearest_word(key_, other_keys_);
  ctx.warn(fmt::format(R"([{}] it had nothing to watch: no eval record had a number under "{}"{})", component, key_,
                       nearest.empty() ? "" : fmt::format(R"(; the nearest key is "{}")", nearest)));
}

}  // namespace torchtally::detail
