#pragma once

#include <fmt/format.h>

#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "torchtally/core/callback.hpp"

namespace torchtally::detail {

/// Asks for a save whenever an evaluation gives the best metric_for_best_model so far.
class BestCheckpoint final : public Callback {
 public:
  [[nodiscard]] bool fires_last() const override { return true; }
  [[nodiscard]] std::string name() const override { return "BestCheckpoint"; }

  void on_evaluate(Context& ctx) override {
    const std::string& metric =
        ctx.args.metric_for_best_model.empty() ? default_metric : ctx.args.metric_for_best_model;
    auto value = ctx.logs.number(metric);
    if (!value) value = ctx.logs.number("eval_" + metric);
    if (!value) {
      ctx.warn(fmt::format("[Checkpoints] metric_for_best_model is '{}', which the evaluation does not have", metric));
      return;
    }
    const bool greater_is_better = ctx.args.greater_is_better.value_or(!metric.ends_with("loss"));
    if (std::isnan(*value) || (step_ && (greater_is_better ? *value <= value_ : *value >= value_))) return;
    value_ = *value;
    step_ = ctx.state.global_step;
    ctx.control.should_save = true;
  }

  void on_log(Context& ctx) override {
    if (ctx.record_kind != RecordKind::summary || !step_) return;
    ctx.logs["best_metric"] = value_;
    ctx.logs["best_step"] = step_;
  }

  [[nodiscard]] std::optional<std::int64_t> step() const { return step_; }

  [[nodiscard]] nlohmann::json save_state() const override {
    return step_ ? nlohmann::json{{"step", *step_}, {"value", value_}} : nlohmann::json();
  }
  void load_state(const nlohmann::json& state) override {
    step_ = state.at("step").get<std::int64_t>();
    state.at("value").get_to(value_);
  }

 private:
  static inline const std::string default_metric = "loss";

  std::optional<std::int64_t> step_;
  double value_ = 0;
};

}  // namespace torchtally::detail
