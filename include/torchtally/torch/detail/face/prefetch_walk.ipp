#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/detail/face/prefetch_walk.hpp"

namespace torchtally::detail {

TORCHTALLY_INLINE std::optional<c10::Device> with_current_index(std::optional<c10::Device> device) {
  if (!device || device->is_cpu() || device->has_index()) return device;
  return c10::impl::VirtualGuardImpl{device->type()}.getDevice();
}

TORCHTALLY_INLINE void pin_for(c10::Device device, at::Tensor& tensor) {
  if (device.is_cpu() || device.is_meta() || !tensor.is_cpu() || tensor.layout() != at::kStrided) return;
  const c10::DeviceGuard guard{device};  // Or pinning would make a context on the first GPU.
  tensor = tensor.contiguous(tensor.suggest_memory_format()).pin_memory();
}

TORCHTALLY_INLINE void send_to(c10::Device device, at::Tensor& tensor) {
  // A copy to the host that does not wait could be read too early.
  tensor = tensor.to(device, /*non_blocking=*/!device.is_cpu());
}

}  // namespace torchtally::detail
