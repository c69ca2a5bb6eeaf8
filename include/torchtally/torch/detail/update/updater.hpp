#pragma once

#include <torch/csrc/autograd/autograd.h>
#include <torch/optim/optimizer.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <typeinfo>
#include <utility>
#include <vector>

#include "torchtally/core/run.hpp"
#include "torchtally/core/schedule.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/face/run_access.hpp"
#include "torchtally/torch/adamw.hpp"
#include "torchtally/torch/detail/face/tensor_scalar.hpp"
#include "torchtally/torch/detail/ranks/gradient_reducer.hpp"
#include "torchtally/torch/detail/update/gradients.hpp"
#include "torchtally/torch/detail/update/optimizer_fields.hpp"
#include "torchtally/torch/detail/update/scheduled_rates.hpp"
#include "torchtally/torch/detail/update/update_check.hpp"
#include "torchtally/torch/step.hpp"

namespace torchtally::detail {

/// Turns the losses of a step into one optimizer update: weighting, loss scaling, clipping and the rate.
class Updater {
 public:
  Updater(Run& run, torch::optim::Optimizer& optimizer, const Schedule& schedule)
      : run_(&run), optimizer_(&optimizer), schedule_(schedule), check_(run) {
    try {
      for (const auto& group : optimizer.param_groups()) has_rate_ = !is_nan(group.options().get_lr());
    } catch (const c10::Error&) {
      has_rate_ = false;
      if (schedule.changes_the_rate())
        fail("Trainer", "a schedule needs an optimizer whose options have get_lr and set_lr");
    }
  }
  Updater(const Updater&) = delete;
  Updater& operator=(const Updater&) = delete;

  ~Updater() { drop_gradients(); }

  /// From now on gradients are averaged over the run's ranks. `parameters` are the model's.
  void share_gradients(std::vector<at::Tensor> parameters) {
    reducer_ = std::make_unique<GradientReducer>(run_->context().group, *optimizer_, std::move(parameters));
  }

  /// After a resume, which finds the rates as the last step left them.
  void resume_with(const Schedule& schedule) {
    schedule_ = schedule;
    if (const std::int64_t step = run_->state().global_step; step > 0) rates_.set_factor(schedule_.factor(step - 1));
  }

  ScheduledRates& rates() { return rates_; }
  UpdateCheck& check() { return check_; }
  [[nodiscard]] bool has_weight() const { return weight_ > 0; }
  /// Of this step's gradients. Undefined unless something has needed it.
  [[nodiscard]] const at::Tensor& norm() const { return norm_; }

  /// For the forward or the backward pass of the next micro-batch.
  TimeScope time_pass(StepPart pass) {
    return services_of(*run_).time_part(pass, has_weight() ? DeviceUse::repeated : DeviceUse::any);
  }

  void begin_window(std::size_t micro_batches) {
    const TimeScope scope = services_of(*run_).time_part(StepPart::optimizer, DeviceUse::none);
    drop_gradients();
    rates_.set_factor(schedule_.factor(run_->state().global_step));
    check_.begin_window();
    micro_batches_ = static_cast<double>(micro_batches);
    weight_ = reference_ = 0;
    norm_.reset();
  }

  /// The step's total weight is not known yet, so gradients are summed against a reference and corrected in update().
  /// No loss is scaled up, which could overflow fp16; micro-batches of equal weight need no correction.
  void backward(const StepResult& result, bool is_last) {
    const double weight = loss_weight(result.counts);
    if (weight == 0) return;  // Even times 0, a NaN loss gives NaN gradients.
    if (!result.loss.requires_grad()) {
      fail("Trainer",
           "the loss has no gradient: it was detached, made under NoGradGuard or from autograd::grad without "
           "create_graph, or every weight is frozen");
    }
    const TimeScope scope = time_pass(StepPart::backward);
    if (weight > reference_) {
      const double reference = weight * micro_batches_;
      if (weight_ > 0) Gradients{*optimizer_}.scale(reference_ / reference);
      reference_ = reference;
    }
    weight_ += weight;
    const at::Tensor scaled = check_.add(result.loss);
    const at::Tensor weighted = weight == reference_ ? scaled : scaled * (weight / reference_);
    // backward() would make this tensor anew each time.
    if (!one_.defined() || one_.dtype() != weighted.dtype() || one_.device() != weighted.device() ||
        one_.dim() != weighted.dim()) {
      one_ = at::ones_like(weighted);
    }
    if (reducer_ && is_last) reducer_->arm(reference_, check_.loss_flag());
    torch::autograd::backward({weighted}, {one_});
  }

  /// A step of no weight changes nothing, not even by weight decay, and nor does one that is skipped.
  /// `before_scaling` gets the factor that the step's weighting still lacks, if the step has gradients.
  /// `before_any_change` is called in every case, once the gradients are finished.
  template <class Look, class Action>
  void update(const Look& before_scaling, const Action& before_any_change) {
    if (reducer_) reduce();
    if (weight_ > 0) before_scaling(reference_ / weight_);
    const TimeScope scope = run_->time(StepPart::optimizer);
    if (weight_ == 0) run_->logs().erase("grad_norm");
    Folded folded;
    const bool applies = weight_ > 0 && finish_gradients(folded);
    before_any_change();
    if (applies) run_->pre_optimizer_step();
    rates_.with_products([&] {
      log_rate();
      if (applies) step_optimizer(folded);
    });
    if (applies) run_->optimizer_step();
  }

  void on_log(Context& ctx) {
    if (ctx.record_kind == RecordKind::train && !norm_.defined() && weight_ > 0) {
      if (const Gradients gradients{*optimizer_}; !gradients.empty()) log_norm(gradients.norm());
    }
    check_.on_log(ctx);
  }

  [[nodiscard]] nlohmann::json save_state() {
    nlohmann::json state = check_.save_state();
    if (rates_.user_steers) state["user_steers"] = true;
    return state;
  }
  void load_state(const nlohmann::json& state) {
    check_.load_state(state);
    if (state.contains("user_steers")) rates_.user_steers = true;
  }

 private:
  /// What is left to the fused kernel: the arguments of AdamW::step_scaled.
  struct Folded {
    at::Tensor divisor;
    at::Tensor skip;
  };

  void reduce() {
    const TimeScope scope = run_->time(StepPart::communication);
    if (!reducer_->is_armed()) reducer_->arm(reference_, check_.loss_flag());
    weight_ = reference_ = reducer_->finish(weight_);
    if (check_.has_a_loss_flag()) check_.loss_flag() = reducer_->flag();
  }

  void step_optimizer(const Folded& folded) {
    if (fused_ != nullptr) {
      fused_->step_scaled(folded.divisor, folded.skip);
    } else if (is_stock_) {
      step_without_bookkeeping();
    } else {
      optimizer_->step();
    }
  }

  /// LibTorch's own optimizers record no gradients, so autograd would only hand each of their many operators on, and
  /// count each write. One count a weight is enough for a backward pass through the old weights to be refused.
  void step_without_bookkeeping() {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    optimizer_->step();
    for (const auto& group : optimizer_->param_groups()) {
      for (const at::Tensor& parameter : group.params()) {
        if (parameter.grad().defined()) parameter.unsafeGetTensorImpl()->bump_version();
      }
    }
  }

  /// What zero_grad() does, less an operator call a parameter that may also throw.
  void drop_gradients() {
    for (const auto& group : optimizer_->param_groups()) {
      for (const at::Tensor& parameter : group.params()) parameter.mutable_grad().reset();
    }
  }

  /// False if the update is to be skipped.
  bool finish_gradients(Folded& folded) {
    const TrainingArguments& args = run_->args();
    const double correction = reference_ / weight_;
    // The norm costs a pass over the gradients. Where nothing else needs it, it is taken only for a step that logs:
    // here if that is foreseen, else in on_log.
    const bool wants_norm =
        args.max_grad_norm > 0 || check_.is_on() ||
        (args.logging_strategy == IntervalStrategy::steps && (run_->state().global_step + 1) % args.logging_steps == 0);
    if (correction == 1 && !wants_norm) return true;
    const Gradients gradients{*optimizer_};
    if (gradients.empty()) return true;
    return fused_ != nullptr ? fold(gradients, correction, wants_norm, folded)
                             : rescale(gradients, correction, wants_norm);
  }

  bool rescale(const Gradients& gradients, double correction, bool wants_norm) {
    if (const GradScaler* scaler = check_.scaler()) correction /= scaler->loss_scale();
    if (correction != 1) gradients.scale(correction);
    if (!wants_norm) return true;
    const at::Tensor norm = log_norm(gradients.norm());
    if (check_.is_on() && !check_.is_sound(norm)) return false;
    if (run_->args().max_grad_norm > 0) clip(gradients, norm, run_->args().max_grad_norm);
    return true;
  }

  /// Weighting, the loss scale and clipping become one divisor, and the check one flag.
  bool fold(const Gradients& gradients, double correction, bool wants_norm, Folded& folded) {
    const GradScaler* scaler = check_.scaler();
    folded.divisor = scaler != nullptr ? scaler->loss_scale_on(gradients.device()) / correction
                                       : at::full({}, 1 / correction, at::device(gradients.device()).dtype(at::kFloat));
    bool is_sound = true;
    if (wants_norm) {
      const at::Tensor norm = log_norm(gradients.norm() / folded.divisor);
      if (check_.is_on() && check_.can_leave_to_the_device(norm)) {
        folded.skip = check_.is_unsound(norm);
      } else if (check_.is_on()) {
        is_sound = check_.is_sound(norm);
      }
      if (const double most = run_->args().max_grad_norm; is_sound && most > 0)
        folded.divisor = folded.divisor * clipping_divisor(norm, most);
    }
    // Hooks see finished gradients. Narrower ones would round differently here and in the kernel, so they never fold.
    if (!is_sound || run_->has_pre_optimizer_hooks() || !gradients.are_all_float32()) {
      gradients.divide(std::exchange(folded.divisor, {}));
    }
    return is_sound;
  }

  at::Tensor log_norm(at::Tensor norm) {
    norm_ = norm;
    run_->logs()["grad_norm"] = norm;
    return norm;
  }

  static void clip(const Gradients& gradients, const at::Tensor& norm, double most) {
    if (!norm.is_cpu()) {
      gradients.scale((most / (norm + clipping_epsilon)).clamp_max(1));
    } else if (const double factor = most / (norm.item<double>() + clipping_epsilon); !is_at_least(factor, 1)) {
      gradients.scale(factor);
    }
  }

  void log_rate() {
    if (has_rate_) run_->logs()["learning_rate"] = optimizer_->param_groups().front().options().get_lr();
  }

  Run* run_;
  torch::optim::Optimizer* optimizer_;
  Schedule schedule_;
  ScheduledRates rates_{*optimizer_};
  UpdateCheck check_;
  std::unique_ptr<GradientReducer> reducer_;  // Null with one rank.
  // A class derived from it may have a step() of its own.
  AdamW* fused_ = typeid(*optimizer_) == typeid(AdamW) ? static_cast<AdamW*>(optimizer_) : nullptr;
  bool is_stock_ = stock_name(*optimizer_).has_value();
  bool has_rate_ = false;
  at::Tensor one_;
  double micro_batches_ = 1;
  double weight_ = 0;
  double reference_ = 0;
  at::Tensor norm_;
};

}  // namespace torchtally::detail
