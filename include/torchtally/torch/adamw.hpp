#pragma once

#include <ATen/core/Tensor.h>
#include <torch/optim/adamw.h>

#include <cstdint>

#include "torchtally/core/error.hpp"

namespace torchtally {

/// torch::optim::AdamW on LibTorch's fused kernel: one pass over the weights, and no wait for the device.
///
///     const auto options = torch::optim::AdamWOptions{1e-4}.weight_decay(0.1);
///     tt::AdamW optimizer{tt::decay_groups(model, options), options};
///
/// The options and groups are those of LibTorch's AdamW, and each of the two classes loads what the other saved. A tied
/// weight is updated once a step. Every kind of step throws an InputError for sparse gradients, for complex weights,
/// and for a loaded state whose shape is not that of its parameter.
class AdamW : public torch::optim::AdamW {
 public:
  using torch::optim::AdamW::AdamW;

  /// Updates every parameter that has a gradient. A `closure` is called first, with gradients enabled. Returns the
  /// closure's loss, or an undefined tensor without a closure.
  at::Tensor step(LossClosure closure = nullptr) override;

  /// Updates with the gradients clipped to an L2 norm of `max_norm`, in the same pass. Returns the norm before
  /// clipping, on the gradients' device, or 0 if there are no gradients. Throws an InputError unless `max_norm` is
  /// above 0.
  at::Tensor step_clipped(double max_norm);

  /// Updates with the gradients divided by `divisor`, in the same pass. If `skip` is true, no weight changes. Each of
  /// the two is a tensor of one element, or undefined to leave it out; any other size throws an InputError.
  void step_scaled(const at::Tensor& divisor, const at::Tensor& skip = {});

  /// Corrects step() in each parameter's state. Only the device knows which updates a `skip` on the device has left
  /// out, so this function may wait for the device. Saving calls it.
  void read_step_counts() const;

  /// Writes the state as LibTorch's AdamW does, with corrected step counts.
  void save(torch::serialize::OutputArchive& archive) const override;

 private:
  std::uint64_t passes_ = 0;
  mutable bool counts_may_be_high_ = false;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/adamw.ipp"
#endif
