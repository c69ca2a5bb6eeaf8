#pragma once

#include <memory>
#include <utility>

#include "torchtally/config/registry.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/detail/layers/layer_watch.hpp"
#include "torchtally/torch/detail/profile/model_map.hpp"
#include "torchtally/torch/layer_stats.hpp"

namespace torchtally {

TORCHTALLY_INLINE LayerStats::LayerStats(LayerStatsOptions options) { set_options(options); }

TORCHTALLY_INLINE void LayerStats::set_options(const LayerStatsOptions& options) {
  for (const auto& [option, value] : {std::pair{"steps", options.steps}, std::pair{"depth", options.depth}}) {
    if (value && *value < 1) detail::fail("LayerStats", "{} must be at least 1, got {}", option, *value);
  }
  options_ = options;
}

TORCHTALLY_INLINE void LayerStats::read_gradients() const {
  if (const auto watch = watch_.lock()) watch->read_gradients();
}

TORCHTALLY_INLINE void LayerStats::on_train_begin(Context& ctx) {
  using detail::layers::LayerWatch;
  detail::RunServices& run = detail::services_of(ctx);
  const auto loaded = std::exchange(loaded_, nullptr);
  if (!run.insight().layer_watch.expired()) {
    ctx.warn("[LayerStats] the run has another LayerStats, so this one stands back");
    return;
  }
  notes_.reset();
  watch_.reset();
  const bool is_in_a_trainer = run.insight().is_the_trainers;
  const auto model = is_in_a_trainer ? model_ : detail::profile::model_of(model_, ctx);
  if (!model && !is_in_a_trainer) {
    ctx.warn("[LayerStats] there is no model to measure; write tt::LayerStats{model}");
    return;
  }
  notes_ = ctx.state.resumed && loaded ? loaded : std::make_shared<detail::layers::LayerNotes>();
  const auto watch =
      std::make_shared<LayerWatch>(LayerWatch::Setup{model, options_.steps, options_.depth, is_in_a_trainer}, notes_);
  run.watch_steps(watch);
  run.insight().layer_watch = watch;
  watch_ = watch;
}

TORCHTALLY_INLINE void LayerStats::on_log(Context& ctx) {
  if (const auto watch = watch_.lock()) watch->write_record(ctx);
}

TORCHTALLY_INLINE void LayerStats::on_train_end(Context& ctx) {
  if (const auto watch = watch_.lock()) watch->write_summary(ctx);
}

TORCHTALLY_INLINE void LayerStats::on_exception(Context& ctx, std::exception_ptr /*error*/) { on_train_end(ctx); }

TORCHTALLY_INLINE std::string LayerStats::name() const { return "LayerStats"; }

TORCHTALLY_INLINE nlohmann::json LayerStats::save_state() const {
  return notes_ ? notes_->save_state() : nlohmann::json();
}

TORCHTALLY_INLINE void LayerStats::load_state(const nlohmann::json& state) {
  loaded_ = std::make_shared<detail::layers::LayerNotes>();
  loaded_->load_state(state);
}

TORCHTALLY_INLINE detail::Recipe detail::make_layer_stats_recipe() {
  return adjusting_recipe<LayerStats>([](const Config& section, LayerStatsOptions& options) {
    section.read("steps", options.steps);
    section.read("depth", options.depth);
    section.refuse_unknown_keys();
  });
}

}  // namespace torchtally
