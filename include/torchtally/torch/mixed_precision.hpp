#pragma once

#include <ATen/core/Tensor.h>
#include <torch/optim/optimizer.h>

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>

#include "torchtally/core/error.hpp"
#include "torchtally/torch/adamw.hpp"

namespace torchtally {
namespace detail {
class UpdateCheck;
}  // namespace detail

/// While an Autocast lives, this thread's matrix products and convolutions run in half precision. Put it around the
/// forward pass, and not around the backward pass. Scopes may nest, and each restores the setting that it found.
class [[nodiscard]] Autocast {
 public:
  /// Applies to all devices of the same kind as `device`. Throws an InputError unless `type` is kBFloat16 or kHalf.
  Autocast(c10::Device device, at::ScalarType type);
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  /// Restores the setting that the constructor found.
  ~Autocast();

 private:
  c10::DeviceType device_;
  bool was_enabled_;
  at::ScalarType previous_type_;
};

/// Where a GradScaler's scale starts, and how fast the scale grows.
struct GradScalerOptions {
  /// The factor on the first loss, from 2^-14 to 2^64. The scale always stays within that range.
  double init_scale = 65536;
  /// The scale doubles after this many updates in a row with finite gradients, and halves after any update whose
  /// gradients are not finite. At least 1.
  std::int64_t growth_interval = 2000;
};

/// Dynamic loss scaling for your own loop, which keeps small fp16 gradients from rounding to zero.
///
///     scaler.scale(loss).backward();
///     if (scaler.unscale(optimizer)) optimizer.step();
class GradScaler {
 public:
  /// Throws an InputError if an option is out of its range.
  explicit GradScaler(const GradScalerOptions& options = {});

  /// The loss times the scale, in at least float32. Call backward() on the result.
  [[nodiscard]] at::Tensor scale(const at::Tensor& loss) const;

  /// Divides the optimizer's gradients by the scale, and adapts the scale. Returns false if the gradients overflowed:
  /// skip the update then. Waits for the device, to read one number.
  [[nodiscard]] bool unscale(const torch::optim::Optimizer& optimizer);

  /// Takes the place of unscale() and the optimizer's step(), and does not wait for the device. It unscales, clips to
  /// an L2 norm of `max_norm` if that is above 0, updates unless the gradients overflowed, and adapts the scale.
  /// Returns the norm of the unscaled gradients before clipping, or 0 if there are no gradients.
  at::Tensor step(AdamW& optimizer, double max_norm = 0);

  /// Adapts the scale after one update, for a loop that unscales by itself.
  void adapt(bool gradients_were_finite);

  /// The factor on the next loss. After step(), this function waits for the device.
  [[nodiscard]] double loss_scale() const;
  /// The factor on the next loss as a float32 tensor on `device`. Does not wait for the device.
  [[nodiscard]] at::Tensor loss_scale_on(c10::Device device) const;

  /// Saves the scale and the progress towards its next doubling. After step(), this waits for the device.
  [[nodiscard]] nlohmann::json save_state() const;
  /// Restores what save_state() gave. The growth interval stays as it was constructed.
  void load_state(const nlohmann::json& state);

 private:
  friend class detail::UpdateCheck;

  struct OnDevice {
    at::Tensor scale;
    at::Tensor good_updates;
  };

  /// As the other adapt(), on the device of these two booleans, and only if `counts` is true.
  void adapt(const at::Tensor& finite, const at::Tensor& counts);
  void read_from_device() const;

  static constexpr double least = 0x1p-14;
  static constexpr double most = 0x1p64;

  std::int64_t interval_;
  mutable double scale_;
  mutable std::int64_t good_updates_ = 0;
  mutable std::optional<OnDevice> on_device_;  // If there, it is newer than the two above.
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/mixed_precision.ipp"
#endif
