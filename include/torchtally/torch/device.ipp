#pragma once

#include <ATen/DeviceAccelerator.h>

#include <optional>

#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/detail/device/torch_device.hpp"
#include "torchtally/torch/device.hpp"

namespace torchtally {

TORCHTALLY_INLINE Environment environment(c10::Device device) { return {.device = detail::TorchDevice::of(device)}; }

/// Waiting for an idle GPU would create a context there, so only those that hold memory are waited for.
TORCHTALLY_INLINE void detail::wait_for_devices_in_use() {
  const std::optional<c10::DeviceType> type = at::getAccelerator();
  if (!type) return;
  for (c10::DeviceIndex index = 0; index < at::accelerator::deviceCount(); ++index) {
    const auto device = TorchDevice::of({*type, index});
    const auto memory = device->memory();
    if (!memory || memory->reserved > 0) device->synchronize();
  }
}

}  // namespace torchtally
