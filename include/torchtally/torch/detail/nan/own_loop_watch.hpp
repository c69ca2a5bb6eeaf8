#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/torch/detail/face/tensor_scalar.hpp"
#include "torchtally/torch/detail/nan/inquiry.hpp"
#include "torchtally/torch/detail/nan/late_signs.hpp"
#include "torchtally/torch/detail/nan/step_trace.hpp"
#include "torchtally/torch/footprint.hpp"
#include "torchtally/torch/mixed_precision.hpp"

namespace torchtally::detail::nan_trace {

/// NanTrace in a loop of the user's, whose steps cannot be run again. After a bad step it checks those that follow.
class OwnLoopWatch final : public StepWatcher {
 public:
  explicit OwnLoopWatch(std::shared_ptr<Inquiry> inquiry) : inquiry_(std::move(inquiry)) {
    account = nan_trace::account;
    wants_only_the_end = true;
  }

  void begin_step(Context& ctx) noexcept override {
    attempt(ctx, [&] {
      trace_.reset();
      trace_ = std::make_unique<StepTrace>(profile::ModelMap::of(inquiry_->model, ctx), device_,
                                           Origins{known_tensors(ctx), nonfinite_source::input});
    });
  }

  void end_micro_batch(Context& ctx) noexcept override {
    attempt(ctx, [&] {
      if (trace_) trace_->end_micro_batch();
    });
  }

  void end_step(Context& ctx) noexcept override {
    attempt(ctx, [&] { trace_ ? end_checked_step(ctx) : end_ordinary_step(ctx); });
    wants_only_the_end = !inquiry_->checks_the_next_step();
    if (!inquiry_->is_open()) next_step = std::numeric_limits<std::int64_t>::max();
  }

  /// After the last step.
  void finish(Context& ctx) noexcept {
    trace_.reset();
    attempt(ctx, [&] {
      if (const auto bad = late_.take(/*waits=*/true)) note_bad_step(ctx, *bad);
      if (doubtful_step_) report_untraced(ctx, *doubtful_step_);
    });
  }

 private:
  /// Listing a model's parameters costs more than checking them, and a loop seldom changes them.
  static constexpr std::int64_t steps_between_listings = 256;

  template <class Work>
  void attempt(Context& ctx, const Work& work) noexcept {
    try {
      if (inquiry_->is_open()) work();
    } catch (...) {
      trace_.reset();
      inquiry_->give_up(ctx);
    }
  }

  [[nodiscard]] std::vector<KnownTensor> known_tensors(const Context& ctx) const {
    std::vector<KnownTensor> known;
    if (inquiry_->model) {
      add_tensors_of(*inquiry_->model, "", known);
    } else if (const auto* module = ctx.find<const torch::nn::Module>()) {
      add_tensors_of(handle_of(*module), "", known);
    } else if (const auto* script = ctx.find<const torch::jit::Module>()) {
      add_tensors_of(handle_of(*script), "", known);
    }
    return known;
  }

  [[gnu::noinline]] void list_parameters(const Context& ctx) {
    parameters_.clear();
    for (KnownTensor& known : known_tensors(ctx)) {
      if (known.tensor.requires_grad()) parameters_.push_back(std::move(known.tensor));
    }
    device_ = training_device(parameters_);
    next_listing_ = ctx.state.global_step + steps_between_listings;
  }

  void end_ordinary_step(Context& ctx) {
    if (ctx.state.global_step >= next_listing_) list_parameters(ctx);
    const std::int64_t step = ctx.state.global_step + 1;
    const Aggregate& loss = services_of(ctx).step_loss();
    const bool asks_gradients = !scales_its_losses_;
    if (device_.is_cpu() && loss.on_host()) {
      const bool loss_is_finite = is_finite(loss.total());
      if (!loss_is_finite || (asks_gradients && !has_finite_gradients(parameters_)))
        note_bad_step(ctx, {step, loss_is_finite});
      return;
    }
    Aggregate gradients;
    if (asks_gradients) gradients.add(to_scalar(largest_gradient(parameters_, device_), account));
    late_.add(step, loss, std::move(gradients));
    if (const auto bad = late_.take(/*waits=*/false)) note_bad_step(ctx, *bad);
  }

  /// A gradient alone, whose update was left out, may be a loss scale at work. The next step will tell.
  [[gnu::cold, gnu::noinline]] void note_bad_step(const Context& ctx, const LateSigns::BadStep& bad) {
    const bool may_be_an_overflow = bad.loss_is_finite && weights_are_finite();
    if (may_be_an_overflow && scaler_has_room(ctx).value_or(false)) return;
    if (may_be_an_overflow && !scaler_has_room(ctx)) {
      doubtful_step_ = bad.step;
    } else {
      report_untraced(ctx, bad.step);
    }
    inquiry_->check_the_next_steps();
  }

  [[gnu::cold, gnu::noinline]] void end_checked_step(Context& ctx) {
    const std::unique_ptr<StepTrace> trace = std::move(trace_);
    const bool loss_is_finite = is_finite(services_of(ctx).step_loss().total());
    NonFiniteOrigin found =
        trace->finish(loss_is_finite ? StepTrace::Priority::loss : StepTrace::Priority::loss_of_unknown_tensor);
    const bool is_scaled = scaler_has_room(ctx).value_or(trace->tracker().has_seen_fp16());
    if (doubtful_step_ && !is_scaled) report_untraced(ctx, *doubtful_step_);
    scales_its_losses_ = scales_its_losses_ || (doubtful_step_ && is_scaled);
    doubtful_step_.reset();
    const bool is_an_overflow = is_scaled && loss_is_finite && weights_are_finite();
    if (!is_an_overflow && (!loss_is_finite || !found.reached.empty())) {
      found.step = ctx.state.global_step + 1;
      if (ctx.group.size() > 1) found.rank = ctx.group.rank();
      inquiry_->report(ctx, std::move(found));
    }
    inquiry_->end_checked_step();
  }

  /// Absent unless the loop has attached its GradScaler. That has halved the scale by the end of a bad step.
  static std::optional<bool> scaler_has_room(const Context& ctx) {
    const auto* scaler = ctx.find<const GradScaler>();
    return scaler != nullptr ? std::optional{scaler->loss_scale() >= 1} : std::nullopt;
  }

  [[nodiscard]] bool weights_are_finite() const { return std::ranges::all_of(parameters_, is_all_finite); }

  void report_untraced(const Context& ctx, std::int64_t step) {
    NonFiniteOrigin origin{.note = "Only the Trainer can replay a step, so the steps after it are checked.",
                           .step = step};
    if (!weights_are_finite()) origin.add_note("The weights are spoilt by now, which hides where it began.");
    inquiry_->report(ctx, std::move(origin));
  }

  std::shared_ptr<Inquiry> inquiry_;
  std::vector<at::Tensor> parameters_;
  c10::Device device_ = at::kCPU;
  std::int64_t next_listing_ = 0;
  LateSigns late_;
  std::unique_ptr<StepTrace> trace_;
  std::optional<std::int64_t> doubtful_step_;
  bool scales_its_losses_ = false;
};

}  // namespace torchtally::detail::nan_trace
