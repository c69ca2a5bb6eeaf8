#pragma once

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>

#include <algorithm>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/torch/detail/update/gradients.hpp"
#include "torchtally/torch/detail/update/loss_scale_note.hpp"
#include "torchtally/torch/mixed_precision.hpp"

namespace torchtally {
namespace detail {

inline c10::DeviceType autocast_device_type(c10::Device device, at::ScalarType type) {
  if (type != at::kBFloat16 && type != at::kHalf) {
    fail("Autocast", "expected kBFloat16 or kHalf, got {}", c10::toString(type));
  }
  return device.type();
}

}  // namespace detail

TORCHTALLY_INLINE Autocast::Autocast(c10::Device device, at::ScalarType type)
    : device_(detail::autocast_device_type(device, type)),
      was_enabled_(at::autocast::is_autocast_enabled(device_)),
      previous_type_(at::autocast::get_autocast_dtype(device_)) {
  at::autocast::set_autocast_dtype(device_, type);
  at::autocast::set_autocast_enabled(device_, true);
  at::autocast::increment_nesting();
}

TORCHTALLY_INLINE Autocast::~Autocast() {
  // The cache holds the weights as they were cast, which the next update outdates.
  if (at::autocast::decrement_nesting() == 0) at::autocast::clear_cache();
  at::autocast::set_autocast_enabled(device_, was_enabled_);
  at::autocast::set_autocast_dtype(device_, previous_type_);
}

TORCHTALLY_INLINE GradScaler::GradScaler(const GradScalerOptions& options)
    : interval_(options.growth_interval), scale_(options.init_scale) {
  if (!detail::is_within(scale_, least, most)) {
    detail::fail("GradScaler", "init_scale must be from {} to {}, got {}", least, most, scale_);
  }
  if (interval_ < 1) detail::fail("GradScaler", "growth_interval must be at least 1, got {}", interval_);
}

TORCHTALLY_INLINE at::Tensor GradScaler::scale(const at::Tensor& loss) const {
  if (const auto note = detail::loss_scale_note().lock()) *note = loss_scale_on(loss.device());
  const at::Tensor wide = loss.element_size() < 4 ? loss.to(at::kFloat) : loss;
  return on_device_ ? wide * on_device_->scale.to(wide.device()) : wide * scale_;
}

TORCHTALLY_INLINE bool GradScaler::unscale(const torch::optim::Optimizer& optimizer) {
  const detail::Gradients gradients{optimizer};
  if (gradients.empty()) return true;
  gradients.scale(1 / loss_scale());
  const bool finite = detail::is_finite(gradients.norm().item<double>());
  adapt(finite);
  return finite;
}

TORCHTALLY_INLINE at::Tensor GradScaler::step(AdamW& optimizer, double max_norm) {
  const detail::Gradients gradients{optimizer};
  if (gradients.empty()) return at::zeros({});
  const at::Tensor scale = loss_scale_on(gradients.device());
  const at::Tensor norm = gradients.norm() / scale;
  const at::Tensor finite = norm.isfinite();
  optimizer.step_scaled(detail::is_above(max_norm, 0) ? scale * detail::clipping_divisor(norm, max_norm) : scale,
                        ~finite);
  adapt(finite, at::ones_like(finite));
  return norm;
}

TORCHTALLY_INLINE void GradScaler::adapt(bool gradients_were_finite) {
  read_from_device();
  good_updates_ = gradients_were_finite ? good_updates_ + 1 : 0;
  if (!gradients_were_finite) scale_ = std::max(least, scale_ / 2);
  if (good_updates_ < interval_) return;
  scale_ = std::min(most, scale_ * 2);
  good_updates_ = 0;
}

TORCHTALLY_INLINE double GradScaler::loss_scale() const {
  read_from_device();
  return scale_;
}

TORCHTALLY_INLINE at::Tensor GradScaler::loss_scale_on(c10::Device device) const {
  return on_device_ ? on_device_->scale.to(device) : at::full({}, scale_, at::device(device).dtype(at::kFloat));
}

TORCHTALLY_INLINE nlohmann::json GradScaler::save_state() const {
  read_from_device();
  return {{"scale", scale_}, {"good_updates", good_updates_}};
}

TORCHTALLY_INLINE void GradScaler::load_state(const nlohmann::json& state) {
  on_device_.reset();
  state.at("scale").get_to(scale_);
  state.at("good_updates").get_to(good_updates_);
}

TORCHTALLY_INLINE void GradScaler::adapt(const at::Tensor& finite, const at::Tensor& counts) {
  const at::Tensor scale = loss_scale_on(finite.device());
  const at::Tensor good =
      on_device_ ? on_device_->good_updates : at::full({}, good_updates_, finite.options().dtype(at::kLong));
  const at::Tensor in_a_row = (good + 1) * finite;
  const at::Tensor grows = in_a_row >= interval_;
  const at::Tensor next = at::where(finite, at::where(grows, scale * 2, scale), scale / 2).clamp(least, most);
  on_device_ = {at::where(counts, next, scale), at::where(counts, in_a_row * ~grows, good)};
}

TORCHTALLY_INLINE void GradScaler::read_from_device() const {
  if (!on_device_) return;
  scale_ = on_device_->scale.item<double>();
  good_updates_ = on_device_->good_updates.item<std::int64_t>();
  on_device_.reset();
}

}  // namespace torchtally
