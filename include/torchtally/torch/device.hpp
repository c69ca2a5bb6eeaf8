#pragma once

#include <c10/core/Device.h>

#include "torchtally/core/environment.hpp"
#include "torchtally/core/footprint.hpp"
#include "torchtally/detail/face/tf32_switch.hpp"
#include "torchtally/detail/face/weights.hpp"
#include "torchtally/torch/detail/face/tensor_media.hpp"
#include "torchtally/torch/detail/face/tensor_scalar.hpp"
#include "torchtally/torch/operator_counter.hpp"

namespace torchtally {

/// The environment for your own loop that trains on `device`. With it a Run times steps with the device's events, reads
/// the device's allocator, and can count the FLOPs of operators. An accelerator with no index means the current one.
///
/// Including this header also lets a Run take one-element tensors as losses and logged values, and lets Logs take
/// histograms and images.
Environment environment(c10::Device device);

namespace detail {

void wait_for_devices_in_use();
Tf32Hold switch_tf32(bool on, const Device& device);

// Set here and not in the .ipp file, which a linker leaves out of a program that uses nothing else of it.
inline const bool accelerator_waiter_is_set = (accelerator_waiter = wait_for_devices_in_use) != nullptr;
inline const bool tf32_switcher_is_set = (tf32_switcher = switch_tf32) != nullptr;

}  // namespace detail
}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/device.ipp"
#endif
