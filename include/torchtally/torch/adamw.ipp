#pragma once

#include <ATen/ATen.h>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/torch/adamw.hpp"
#include "torchtally/torch/detail/update/fused_adamw.hpp"
#include "torchtally/torch/detail/update/gradients.hpp"

namespace torchtally {

TORCHTALLY_INLINE at::Tensor AdamW::step(LossClosure closure) {
  at::Tensor loss;
  if (closure) {
    const at::AutoGradMode with_gradients{true};
    loss = closure();
  }
  step_scaled({});
  return loss;
}

TORCHTALLY_INLINE at::Tensor AdamW::step_clipped(double max_norm) {
  if (!detail::is_above(max_norm, 0)) detail::fail("AdamW", "max_norm must be above 0, got {}", max_norm);
  const detail::Gradients gradients{*this};
  if (gradients.empty()) return at::zeros({});
  const at::Tensor norm = gradients.norm();
  step_scaled(detail::clipping_divisor(norm, max_norm));
  return norm;
}

TORCHTALLY_INLINE void AdamW::step_scaled(const at::Tensor& divisor, const at::Tensor& skip) {
  for (const at::Tensor* given : {&divisor, &skip}) {
    if (given->defined() && given->numel() != 1) {
      detail::fail("AdamW", "divisor and skip must have one element each, got {}", given->numel());
    }
  }
  const bool skip_is_on_host = skip.defined() && skip.is_cpu();
  if (skip_is_on_host && skip.item<bool>()) return;
  const at::Tensor skip_on_device = skip_is_on_host ? at::Tensor{} : skip;
  const bool changes_nothing = divisor.defined() && divisor.is_cpu() && detail::is_within(divisor.item<double>(), 1, 1);
  const at::AutoDispatchBelowADInplaceOrView only_arithmetic;
  ++passes_;
  for (auto& group : param_groups()) {
    const auto& options = static_cast<const torch::optim::AdamWOptions&>(group.options());
    for (auto& lists : detail::fused_adamw::gather(*this, group.params(), options.amsgrad(), passes_)) {
      detail::fused_adamw::launch(lists, options, changes_nothing ? at::Tensor{} : divisor, skip_on_device);
      if (skip_on_device.defined()) counts_may_be_high_ = true;
    }
  }
}

TORCHTALLY_INLINE void AdamW::read_step_counts() const {
  if (!counts_may_be_high_) return;
  counts_may_be_high_ = false;
  for (const auto& [parameter, stored] : state()) {
    auto* fused = dynamic_cast<detail::fused_adamw::State*>(stored.get());
    if (fused != nullptr) fused->step(fused->count.item<std::int64_t>());
  }
}

TORCHTALLY_INLINE void AdamW::save(torch::serialize::OutputArchive& archive) const {
  read_step_counts();
  torch::optim::AdamW::save(archive);
}

}  // namespace torchtally
