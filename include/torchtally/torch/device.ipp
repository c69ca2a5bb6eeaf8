#pragma once

#include <ATen/DeviceAccelerator.h>

#include <memory>
#include <optional>

#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/detail/device/tf32.hpp"
#include "torchtally/torch/detail/device/torch_device.hpp"
#include "torchtally/torch/device.hpp"

namespace torchtally {

TORCHTALLY_INLINE Environment environment(c10::Device device) { return {.device = detail::TorchDevice::of(device)}; }

/// A Run that was given no device cannot know where the model is.
TORCHTALLY_INLINE detail::Tf32Hold detail::switch_tf32(bool on, const Device& device) {
  const auto* known = dynamic_cast<const TorchDevice*>(&device);
  return {.setting = std::make_shared<Tf32Scope>(on),
          .has_no_effect = known != nullptr && !has_tf32_units(known->place())};
}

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
