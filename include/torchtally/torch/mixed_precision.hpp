#pragma once

#include <ATen/autocast_mode.h>
#include <torch/optim/optimizer.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/torch/adamw.hpp"

namespace torchtally {
namespace detail {
class UpdateCheck;
}  // namespace detail

/// For a scope, products on this kind of device run in kBFloat16 or kHalf. Put it around forward, not backward.
class [[nodiscard]] Autocast {
 public:
  Autocast(c10::Device device, at::ScalarType type)
      : device_(checked(device, type)),
        was_enabled_(at::autocast::is_autocast_enabled(device_)),
        previous_type_(at::autocast::get_autocast_dtype(device_)) {
    at::autocast::set_autocast_dtype(device_, type);
    at::autocast::set_autocast_enabled(device_, true);
    at::autocast::increment_nesting();
  }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast() {
    // The cache holds the weights as they were cast, which the next update outdates.
    if (at::autocast::decrement_nesting() == 0) at::autocast::clear_cache();
    at::autocast::set_autocast_enabled(device_, was_enabled_);
    at::autocast::set_autocast_dtype(device_, previous_type_);
  }

 private:
  static c10::DeviceType checked(c10::Device device, at::ScalarType type) {
    if (type != at::kBFloat16 && type != at::kHalf) {
      detail::fail("Autocast", "expected kBFloat16 or kHalf, got {}", c10::toString(type));
    }
    return device.type();
  }

  c10::DeviceType device_;
  bool was_enabled_;
  at::ScalarType previous_type_;
};

struct GradScalerOptions {
  double init_scale = 65536;
  /// The scale doubles after so many updates in a row with finite gradients, and halves after one without.
  std::int64_t growth_interval = 2000;
};

/// Dynamic loss scaling, which keeps small fp16 gradients from rounding to zero.
class GradScaler {
 public:
  explicit GradScaler(const GradScalerOptions& options = {})
      : interval_(options.growth_interval), scale_(options.init_scale) {
    if (!(scale_ >= least && scale_ <= most)) {
      detail::fail("GradScaler", "init_scale must be from {} to {}, got {}", least, most, scale_);
    }
    if (interval_ < 1) detail::fail("GradScaler", "growth_interval must be at least 1, got {}", interval_);
  }

  /// What to call backward() on.
  [[nodiscard]] at::Tensor scale(const at::Tensor& loss) const {
    const at::Tensor wide = loss.element_size() < 4 ? loss.to(at::kFloat) : loss;
    return on_device_ ? wide * on_device_->scale.to(wide.device()) : wide * scale_;
  }

  /// Takes the scale out of the optimizer's gradients, and adapts it. False if they overflowed: skip the update then.
  /// It reads one number from the device.
  [[nodiscard]] bool unscale(const torch::optim::Optimizer& optimizer) {
    const detail::Gradients gradients{optimizer};
    if (gradients.empty()) return true;
    gradients.scale(1 / loss_scale());
    const bool finite = std::isfinite(gradients.norm().item<double>());
    adapt(finite);
    return finite;
  }

  /// In place of unscale() and step(), and with no read from the device: unscales, clips if `max_norm` is above 0, and
  /// updates unless the gradients overflowed. Gives their norm before clipping.
  at::Tensor step(AdamW& optimizer, double max_norm = 0) {
    const detail::Gradients gradients{optimizer};
    if (gradients.empty()) return at::zeros({});
    const at::Tensor scale = loss_scale_on(gradients.device());
    const at::Tensor norm = gradients.norm() / scale;
    const at::Tensor finite = norm.isfinite();
    optimizer.step_scaled(max_norm > 0 ? scale * detail::clipping_divisor(norm, max_norm) : scale, ~finite);
    adapt(finite, at::ones_like(finite));
    return norm;
  }

  /// For a loop that unscales by itself.
  void adapt(bool gradients_were_finite) {
    read_from_device();
    good_updates_ = gradients_were_finite ? good_updates_ + 1 : 0;
    if (!gradients_were_finite) scale_ = std::max(least, scale_ / 2);
    if (good_updates_ < interval_) return;
    scale_ = std::min(most, scale_ * 2);
    good_updates_ = 0;
  }

  /// After step(), this waits for the device.
  [[nodiscard]] double loss_scale() const {
    read_from_device();
    return scale_;
  }
  /// The same as a float32 tensor, with no wait.
  [[nodiscard]] at::Tensor loss_scale_on(c10::Device device) const {
    return on_device_ ? on_device_->scale.to(device) : at::full({}, scale_, at::device(device).dtype(at::kFloat));
  }

  [[nodiscard]] nlohmann::json save_state() const {
    read_from_device();
    return {{"scale", scale_}, {"good_updates", good_updates_}};
  }
  void load_state(const nlohmann::json& state) {
    on_device_.reset();
    state.at("scale").get_to(scale_);
    state.at("good_updates").get_to(good_updates_);
  }

 private:
  friend class detail::UpdateCheck;

  struct OnDevice {
    at::Tensor scale;
    at::Tensor good_updates;
  };

  /// As the other adapt(), on the device of these two booleans, and only where `counts`.
  void adapt(const at::Tensor& finite, const at::Tensor& counts) {
    const at::Tensor scale = loss_scale_on(finite.device());
    const at::Tensor good =
        on_device_ ? on_device_->good_updates : at::full({}, good_updates_, finite.options().dtype(at::kLong));
    const at::Tensor in_a_row = (good + 1) * finite;
    const at::Tensor grows = in_a_row >= interval_;
    const at::Tensor next = at::where(finite, at::where(grows, scale * 2, scale), scale / 2).clamp(least, most);
    on_device_ = {at::where(counts, next, scale), at::where(counts, in_a_row * ~grows, good)};
  }

  void read_from_device() const {
    if (!on_device_) return;
    scale_ = on_device_->scale.item<double>();
    good_updates_ = on_device_->good_updates.item<std::int64_t>();
    on_device_.reset();
  }

  static constexpr double least = 0x1p-14;
  static constexpr double most = 0x1p64;

  std::int64_t interval_;
  mutable double scale_;
  mutable std::int64_t good_updates_ = 0;
  mutable std::optional<OnDevice> on_device_;  // If there, it is newer than these two.
};

}  // namespace torchtally
