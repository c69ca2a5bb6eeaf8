#pragma once

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>

#include "torchtally/core/run.hpp"
#include "torchtally/torch/mixed_precision.hpp"

namespace torchtally::detail {

/// Keeps non-finite losses and gradients from the weights, and the loss scale at its level.
class UpdateCheck {
 public:
  explicit UpdateCheck(Run& run) : run_(&run) {
    if (run.args().fp16) scaler_.emplace();
  }

  [[nodiscard]] bool is_on() const { return scaler_ || run_->args().on_nonfinite != NonFinitePolicy::proceed; }
  /// Null without fp16.
  [[nodiscard]] const GradScaler* scaler() const { return scaler_ ? &*scaler_ : nullptr; }

  /// Whether loss_flag() is kept even where nothing is checked.
  bool wants_the_loss_flag = false;
  [[nodiscard]] bool has_a_loss_flag() const { return wants_the_loss_flag || is_on(); }

  /// Whether this step was unsound, other than by an overflow of the loss scale. The tensor is undefined unless the
  /// check was left to the device.
  [[nodiscard]] bool has_found_a_fault() const { return has_found_a_fault_; }
  [[nodiscard]] const at::Tensor& unread_fault() const { return unread_fault_; }

  void begin_window() {
    loss_sum_.reset();
    unread_fault_.reset();
    has_found_a_fault_ = false;
  }

  /// Notes a micro-batch's loss, and gives what to call backward() on.
  at::Tensor add(const at::Tensor& loss) {
    if (!has_a_loss_flag()) return loss;
    const at::Tensor zero = loss.detach().reshape({}) * 0;  // NaN unless the loss is finite, and never overflows.
    loss_sum_ = loss_sum_.defined() ? loss_sum_ + zero : zero;
    return scaler_ ? scaler_->scale(loss) : loss;
  }

  /// NaN if a loss of this step was not finite. Undefined where there was none, or nothing is checked.
  at::Tensor& loss_flag() { return loss_sum_; }

  /// To stop at the very step, the host has to know.
  [[nodiscard]] bool can_leave_to_the_device(const at::Tensor& norm) const {
    return !norm.is_cpu() && run_->args().on_nonfinite != NonFinitePolicy::stop;
  }

  /// With one read from the device.
  bool is_sound(const at::Tensor& norm) {
    const at::Tensor finite = at::stack({loss_sum_.to(norm.device()).isfinite(), norm.isfinite()}).cpu();
    const bool loss_is_finite = finite.const_data_ptr<bool>()[0];
    const bool norm_is_finite = finite.const_data_ptr<bool>()[1];
    // With a large scale, an overflow is how the scaler finds its level, and no fault.
    const bool overflow = loss_is_finite && scaler_ && scaler_->loss_scale() > 1;
    if (scaler_ && loss_is_finite) scaler_->adapt(norm_is_finite);
    if (loss_is_finite && norm_is_finite) return true;
    ++skipped_;
    if (overflow) return false;
    has_found_a_fault_ = true;
    const std::string fault =
        fmt::format("non-finite {} at step {}", loss_is_finite ? "gradient" : "loss", run_->state().global_step + 1);
    if (run_->args().on_nonfinite == NonFinitePolicy::stop) {
      run_->context().control.should_stop = true;
      run_->context().control.stop_reason = fault;
    } else {
      warn_once(fault);
    }
    return false;
  }

  /// The opposite of is_sound(), as a tensor, and with no read.
  at::Tensor is_unsound(const at::Tensor& norm) {
    const at::Tensor loss_is_finite = loss_sum_.to(norm.device()).isfinite();
    const at::Tensor norm_is_finite = norm.isfinite();
    const at::Tensor unsound = ~(loss_is_finite & norm_is_finite);
    unread_fault_ = scaler_ ? unsound & ~(loss_is_finite & (scaler_->loss_scale_on(norm.device()) > 1)) : unsound;
    if (scaler_) scaler_->adapt(norm_is_finite, loss_is_finite);
    const at::Tensor counts = at::stack({unsound, unread_fault_}).to(at::kLong);
    unread_ = unread_.defined() ? unread_ + counts : counts;
    return unsound;
  }

  void on_log(Context& ctx) {
    if (is_on()) ctx.logs["skipped_steps"] = skipped();
    if (scaler_) ctx.logs["loss_scale"] = scaler_->loss_scale();
  }

  [[nodiscard]] nlohmann::json save_state() {
    return {{"skipped_steps", skipped()}, {"scaler", scaler_ ? scaler_->save_state() : nlohmann::json()}};
  }
  void load_state(const nlohmann::json& state) {
    state.at("skipped_steps").get_to(skipped_);
    if (scaler_ && !state.at("scaler").is_null()) scaler_->load_state(state.at("scaler"));
  }

 private:
  std::int64_t skipped() {
    if (unread_.defined()) {
      const at::Tensor counts = std::exchange(unread_, {}).cpu();
      skipped_ += counts.const_data_ptr<std::int64_t>()[0];
      if (counts.const_data_ptr<std::int64_t>()[1] > 0) {
        warn_once(fmt::format("non-finite loss or gradient by step {}", run_->state().global_step));
      }
    }
    return skipped_;
  }

  void warn_once(const std::string& fault) {
    if (warned_) return;  // The text names the step, so each would be a new warning.
    warned_ = true;
    run_->context().warn(fmt::format("[Trainer] {}; such updates are left out, and counted as skipped_steps", fault));
  }

  Run* run_;
  std::optional<GradScaler> scaler_;
  std::int64_t skipped_ = 0;
  at::Tensor unread_;  // On the device: more skipped updates, and how many of them were faults.
  bool warned_ = false;
  at::Tensor loss_sum_;
  at::Tensor unread_fault_;
  bool has_found_a_fault_ = false;
};

}  // namespace torchtally::detail
