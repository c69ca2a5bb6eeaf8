#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/config/registry.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/ranks/gather.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/torch/reduce_on_plateau.hpp"

namespace torchtally {

TORCHTALLY_INLINE ReduceOnPlateau::ReduceOnPlateau(ReduceOnPlateauOptions options) : options_(std::move(options)) {
  if (!detail::is_above(options_.factor, 0) || options_.factor >= 1) {
    detail::fail("ReduceOnPlateau", "factor must be above 0 and below 1, got {}", options_.factor);
  }
  const auto require_not_negative = [](std::string_view option, auto value) {
    if (detail::is_finite(static_cast<double>(value)) && value >= 0) return;
    detail::fail("ReduceOnPlateau", "{} must be a finite number, at least 0, got {}", option, value);
  };
  require_not_negative("patience", options_.patience);
  require_not_negative("threshold", options_.threshold);
  require_not_negative("cooldown", options_.cooldown);
  require_not_negative("min_lr", options_.min_lr);
}

TORCHTALLY_INLINE void ReduceOnPlateau::on_train_begin(Context& ctx) {
  if (optimizer(ctx) == nullptr) {
    detail::fail("ReduceOnPlateau", "there is no optimizer to steer; make it as ReduceOnPlateau(optimizer, options)");
  }
  metric_ = {ctx.args, options_.metric, options_.greater_is_better};
  first_absent_at_.reset();
  if (!ctx.state.resumed || progress_.metric != metric_.key()) progress_ = {.metric = metric_.key()};
}

TORCHTALLY_INLINE void ReduceOnPlateau::on_evaluate(Context& ctx) {
  const std::optional<double> own = metric_.read(ctx);
  // Ranks that cut at different steps would train different models.
  const nlohmann::json value = detail::json_of_first_rank(ctx.group, own ? nlohmann::json(*own) : nlohmann::json());
  if (value.is_null()) {
    note_absence(ctx);
    return;
  }
  if (!progress_.best) progress_.best = metric_.should_rise() ? -detail::infinity() : detail::infinity();
  if (improves(value.get<double>(), *progress_.best)) {
    progress_.best = value.get<double>();
    progress_.waited = 0;
  } else {
    ++progress_.waited;
  }
  if (progress_.cooling > 0) {
    --progress_.cooling;
    progress_.waited = 0;
  }
  if (progress_.waited <= options_.patience) return;
  cut(*optimizer(ctx));
  progress_.cooling = options_.cooldown;
  progress_.waited = 0;
}

TORCHTALLY_INLINE void ReduceOnPlateau::on_train_end(Context& ctx) {
  if (!progress_.best && !ctx.control.killed) metric_.warn_of_absence(ctx, name());
}

TORCHTALLY_INLINE std::string ReduceOnPlateau::name() const { return "ReduceOnPlateau"; }

TORCHTALLY_INLINE nlohmann::json ReduceOnPlateau::save_state() const {
  nlohmann::json state{{"metric", progress_.metric}, {"waited", progress_.waited}, {"cooling", progress_.cooling}};
  if (progress_.best) state["best"] = *progress_.best;
  return state;
}

TORCHTALLY_INLINE void ReduceOnPlateau::load_state(const nlohmann::json& state) {
  progress_ = {.metric = state.at("metric").get<std::string>(),
               .waited = detail::count_from_json(state.at("waited")),
               .cooling = detail::count_from_json(state.at("cooling"))};
  if (state.contains("best")) progress_.best = state["best"].get<double>();
}

TORCHTALLY_INLINE torch::optim::Optimizer* ReduceOnPlateau::optimizer(const Context& ctx) const {
  return optimizer_ != nullptr ? optimizer_ : ctx.find<torch::optim::Optimizer>();
}

/// A long run should hear of a misspelt metric before its end. Not at once, as one step may have several evaluations.
TORCHTALLY_INLINE void ReduceOnPlateau::note_absence(const Context& ctx) {
  const std::int64_t step = ctx.state.global_step;
  if (progress_.best || step == 0) return;
  if (!first_absent_at_) first_absent_at_ = step;
  if (step != first_absent_at_) metric_.warn_of_absence(ctx, name());
}

TORCHTALLY_INLINE bool ReduceOnPlateau::improves(double value, double best) const {
  return metric_.should_rise() ? detail::is_above(value, best * (1 + options_.threshold))
                               : detail::is_above(best * (1 - options_.threshold), value);
}

TORCHTALLY_INLINE void ReduceOnPlateau::cut(torch::optim::Optimizer& steered) const {
  constexpr double smallest_cut = 1e-8;  // PyTorch's eps.
  for (auto& group : steered.param_groups()) {
    const double rate = group.options().get_lr();
    const double lower = std::max(rate * options_.factor, options_.min_lr);
    if (detail::is_above(rate - lower, smallest_cut)) group.options().set_lr(lower);
  }
}

TORCHTALLY_INLINE detail::Recipe detail::make_reduce_on_plateau_recipe() {
  return callback_recipe([](const Config& section) {
    ReduceOnPlateauOptions options;
    section.read("metric", options.metric);
    section.read("factor", options.factor);
    section.read("patience", options.patience);
    section.read("threshold", options.threshold);
    section.read("cooldown", options.cooldown);
    section.read("min_lr", options.min_lr);
    section.read("greater_is_better", options.greater_is_better);
    section.refuse_unknown_keys();
    return ReduceOnPlateau{options};
  });
}

}  // namespace torchtally
