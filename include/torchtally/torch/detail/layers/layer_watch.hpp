#pragma once

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <torch/optim/optimizer.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "torchtally/core/context.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/services.hpp"
#include "torchtally/detail/face/step_watch.hpp"
#include "torchtally/torch/detail/face/tensor_scalar.hpp"
#include "torchtally/torch/detail/layers/gradient_taps.hpp"
#include "torchtally/torch/detail/layers/layer_notes.hpp"
#include "torchtally/torch/mixed_precision.hpp"

namespace torchtally::detail::layers {

/// A step of the Trainer's, when its gradients are summed over the micro-batches and the ranks, and not yet scaled.
struct TrainerStep {
  ModelHandle model;
  const torch::optim::Optimizer* optimizer;
  /// What the gradients are still to be multiplied by, apart from the loss scale.
  double factor;
  /// Null without fp16.
  const GradScaler* scaler;
  bool ends_an_epoch;
};

/// LayerStats inside the steps. It measures all layers in a step that is sampled, and in any other step only the
/// gradients of the layers that have not had one yet.
class LayerWatch final : public StepWatcher {
 public:
  struct Setup {
    /// Absent for the Trainer's own model.
    std::optional<ModelHandle> model;
    std::optional<std::int64_t> steps;
    std::optional<std::int64_t> depth;
    bool is_in_a_trainer;
  };

  LayerWatch(const Setup& setup, std::shared_ptr<LayerNotes> notes) : setup_(setup), notes_(std::move(notes)) {
    account = "LayerStats";
    wants_only_the_end = setup.is_in_a_trainer;
  }

  /// The Trainer calls this in place of begin_step(). So its copy of the weights is made when the activations are gone.
  void look_at(const TrainerStep& step, Context& ctx) noexcept {
    attempt(ctx, [&] {
      const bool is_sampled = samples(ctx, step.ends_an_epoch);
      if (!is_sampled && is_listed_ && !has_open_layers()) return;
      const TimeScope scope = services_of(ctx).time_callback(account);
      begin(setup_.model.value_or(step.model), is_sampled, ctx);
      add(gradients_of(step));
    });
  }

  void begin_step(Context& ctx) noexcept override {
    attempt(ctx, [&] {
      taps_.reset();
      const bool is_sampled = samples(ctx, /*ends_an_epoch=*/false);
      if (!is_sampled && is_listed_ && !has_open_layers()) return;
      begin(setup_.model.value(), is_sampled, ctx);
      taps_ =
          std::make_unique<GradientTaps>(weights_, wanted(), sample_ ? sample_->copies() : std::vector<at::Tensor>{});
    });
  }

  void end_micro_batch(Context& /*ctx*/) noexcept override {}

  void read_gradients() {
    if (taps_) taps_->read_now();
  }

  void end_step(Context& ctx) noexcept override {
    attempt(ctx, [&] {
      if (taps_) add_the_tapped();
      if (!sample_) return;
      sample_->add_changes();
      notes_->keep(std::move(sample_));
    });
  }

  void write_record(Context& ctx) noexcept {
    attempt(ctx, [&] { notes_->move_the_sample_to(ctx.logs); });
  }

  /// However the run ends.
  void write_summary(Context& ctx) noexcept {
    attempt(ctx, [&] {
      notes_->write_the_census(ctx.logs);
      if (has_missed_gradients_ && !has_seen_gradients()) {
        ctx.warn("[LayerStats] no backward pass reached the model; if you set its gradients, call read_gradients()");
      }
    });
  }

 private:
  template <class Action>
  void attempt(Context& ctx, const Action& action) noexcept {
    if (has_failed_) return;
    try {
      const at::NoGradGuard no_grad;
      action();
    } catch (...) {
      has_failed_ = true;
      next_step = std::numeric_limits<std::int64_t>::max();
      taps_.reset();
      sample_.reset();
      const std::string message = message_of(std::current_exception());
      ctx.warn(fmt::format("[LayerStats] training goes on without it, as it failed: {}",
                           printable(message.substr(0, message.find('\n')))));
    }
  }

  /// Where a record cannot be foreseen, it gets the first step after the record before it.
  [[nodiscard]] bool samples(const Context& ctx, bool ends_an_epoch) const {
    const std::int64_t step = ctx.state.global_step + 1;
    if (setup_.steps) return step % *setup_.steps == 0;
    if (step == ctx.state.max_steps || ctx.control.should_log) return true;
    if (step == 1 && ctx.args.logging_first_step) return true;
    if (ctx.args.logging_strategy == IntervalStrategy::steps) {
      return step % ctx.args.logging_steps == 0 || (step == 1 && !ctx.state.max_steps);
    }
    return !notes_->has_a_sample() || (ends_an_epoch && ctx.args.logging_strategy == IntervalStrategy::epoch);
  }

  /// Listing a model's weights costs more than a small model's step, so the list serves until the next sample.
  void begin(const ModelHandle& model, bool is_sampled, const Context& ctx) {
    if (is_sampled || !is_listed_) {
      weights_ = list_weights(model);
      is_listed_ = true;
      open_.resize(weights_.size());
      std::iota(open_.begin(), open_.end(), std::size_t{0});
      close_the_reached();
    }
    sample_.reset();
    if (is_sampled) sample_ = std::make_unique<LayerSample>(weights_, ctx.state.global_step + 1, setup_.depth);
  }

  void close_the_reached() {
    std::erase_if(open_,
                  [this](std::size_t place) { return notes_->census.has_had_a_gradient(weights_[place].layer); });
  }

  [[nodiscard]] bool has_open_layers() const {
    return std::ranges::any_of(open_, [this](std::size_t place) { return !weights_[place].is_frozen(); });
  }

  /// The weights whose gradients this step looks at.
  [[nodiscard]] std::vector<bool> wanted() const {
    std::vector<bool> all(weights_.size(), sample_ != nullptr);
    for (const std::size_t place : open_) all[place] = true;
    for (std::size_t place = 0; place < all.size(); ++place) {
      if (weights_[place].is_frozen()) all[place] = false;
    }
    return all;
  }

  /// The Trainer neither clears nor shares the gradient of a weight that its optimizer lacks.
  [[nodiscard]] StepGradients gradients_of(const TrainerStep& step) const {
    std::unordered_set<const void*> optimized;
    for (const auto& group : step.optimizer->param_groups()) {
      for (const at::Tensor& parameter : group.params()) optimized.insert(parameter.unsafeGetTensorImpl());
    }
    StepGradients gradients{.are_due = wanted(), .factor = step.factor};
    for (std::size_t place = 0; place < weights_.size(); ++place) {
      const at::Tensor& weight = weights_[place].tensor;
      if (!optimized.contains(weight.unsafeGetTensorImpl())) gradients.are_due[place] = false;
      gradients.tensors.push_back(gradients.are_due[place] ? weight.grad() : at::Tensor{});
    }
    if (sample_ && step.scaler != nullptr && !weights_.empty()) {
      gradients.loss_scale = step.scaler->loss_scale_on(weights_.front().tensor.device());
    }
    return gradients;
  }

  [[nodiscard]] bool has_seen_gradients() const { return has_tapped_one_ || notes_->census.layers_reached() > 0; }

  /// A loop that has never called backward() may make its gradients in a way that no tap sees.
  void add_the_tapped() {
    const StepGradients gradients = taps_->gradients();
    taps_.reset();
    if (std::ranges::any_of(gradients.tensors, &at::Tensor::defined)) has_tapped_one_ = true;
    if (has_seen_gradients()) {
      add(gradients);
    } else {
      has_missed_gradients_ = true;
    }
  }

  void add(const StepGradients& gradients) {
    if (sample_) sample_->add_gradients(gradients);
    std::map<std::string, std::vector<Scalar>> looks;
    std::vector<at::Tensor> open_gradients(weights_.size());
    for (const std::size_t place : open_) {
      if (!gradients.are_due[place]) continue;
      looks.try_emplace(weights_[place].layer);
      open_gradients[place] = gradients.tensors[place];
    }
    for (const Alike& kind : sort_by_kind(open_gradients)) {
      const std::vector<at::Tensor> norms = norms_of(kind.tensors);
      for (std::size_t i = 0; i < norms.size(); ++i) {
        looks[weights_[kind.places[i]].layer].push_back(to_scalar(norms[i], "a gradient's norm"));
      }
    }
    for (auto& [layer, norms] : looks) notes_->census.add(layer, std::move(norms));
    notes_->census.collect(/*waits=*/false);
    close_the_reached();
  }

  Setup setup_;
  std::shared_ptr<LayerNotes> notes_;
  std::vector<Weight> weights_;
  std::vector<std::size_t> open_;  // The places of the weights whose layer has had no gradient.
  std::unique_ptr<LayerSample> sample_;
  std::unique_ptr<GradientTaps> taps_;  // Only in a step of the user's own.
  bool is_listed_ = false;
  bool has_tapped_one_ = false;
  bool has_missed_gradients_ = false;
  bool has_failed_ = false;
};

}  // namespace torchtally::detail::layers
