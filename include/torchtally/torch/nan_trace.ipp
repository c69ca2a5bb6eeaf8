#pragma once

#include <memory>
#include <utility>

#include "torchtally/config/registry.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/figures/exact_json.hpp"
#include "torchtally/detail/figures/summary.hpp"
#include "torchtally/torch/detail/nan/inquiry.hpp"
#include "torchtally/torch/detail/nan/own_loop_watch.hpp"
#include "torchtally/torch/nan_trace.hpp"

namespace torchtally {

TORCHTALLY_INLINE void NanTrace::on_train_begin(Context& ctx) {
  const Logs loaded = std::exchange(loaded_, {});
  detail::StepInsight& insight = detail::services_of(ctx).insight();
  inquiry_ = insight.inquiry;
  own_loop_.reset();
  if (inquiry_) return;  // The run has another NanTrace.
  inquiry_ = std::make_shared<detail::nan_trace::Inquiry>();
  inquiry_->model = model_;
  if (ctx.state.resumed) inquiry_->begin(ctx, detail::NonFiniteOrigin::from_logs(loaded));
  insight.inquiry = inquiry_;
  if (insight.is_the_trainers) return;
  const auto watch = std::make_shared<detail::nan_trace::OwnLoopWatch>(inquiry_);
  detail::services_of(ctx).watch_steps(watch);
  own_loop_ = watch;
}

TORCHTALLY_INLINE void NanTrace::on_train_end(Context& ctx) {
  const auto watch = own_loop_.lock();
  if (!watch) return;
  watch->finish(ctx);
  detail::add_all(ctx.logs, detail::services_of(ctx).insight().nonfinite_origin);
}

TORCHTALLY_INLINE std::string NanTrace::name() const { return detail::nan_trace::account; }

TORCHTALLY_INLINE nlohmann::json NanTrace::save_state() const {
  if (!inquiry_) return nullptr;
  const std::optional<detail::NonFiniteOrigin>& origin = inquiry_->origin();
  return origin ? detail::logs_to_json(origin->to_logs()) : nlohmann::json();
}

TORCHTALLY_INLINE void NanTrace::load_state(const nlohmann::json& state) { loaded_ = detail::logs_from_json(state); }

TORCHTALLY_INLINE detail::Recipe detail::make_nan_trace_recipe() {
  return callback_recipe([](const Config& /*section*/) { return NanTrace{}; });
}

}  // namespace torchtally
