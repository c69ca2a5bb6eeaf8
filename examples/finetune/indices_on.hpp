#pragma once

#include <torch/types.h>

namespace finetune {

/// Whole numbers as int64 on a device. From ordinary memory, a copy to a GPU may wait for the work that is queued.
inline torch::Tensor indices_on(torch::Device device, const torch::Tensor& indices) {
  const torch::Tensor whole = indices.to(torch::kLong);
  const bool needs_pinning = device.is_cuda() && whole.is_cpu();
  return (needs_pinning ? whole.contiguous().pin_memory() : whole).to(device, /*non_blocking=*/!device.is_cpu());
}

}  // namespace finetune
