#pragma once

// The capture of CUDA graphs. The runtime's functions are looked up by name, so that no CUDA header is needed.

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <exception>
#include <string>

#include "torchtally/detail/face/thread_notes.hpp"
#include "torchtally/detail/support/os/libraries.hpp"

namespace torchtally::detail {

/// Null without such a runtime. `name` lacks the prefix "cuda" or "hip".
template <class Signature>
Signature* find_in_gpu_runtime(const char* name) {
  const std::string prefix = at::Context::hasROCM() ? "hip" : "cuda";
  return platform::find_loaded<Signature>((prefix + name).c_str());
}

/// Whether this thread's current stream of the device is being captured.
inline bool is_capturing_on(c10::Device device) noexcept {
  if (!device.is_cuda()) return false;
  try {
    static auto* const ask = find_in_gpu_runtime<int(void*, int*)>("StreamIsCapturing");
    if (ask == nullptr) return false;
    const c10::DeviceGuard guard{device};  // Or asking would make a context on the first GPU.
    int status = 0;
    return ask(c10::impl::VirtualGuardImpl{device.type()}.getStream(device).native_handle(), &status) == 0 &&
           status != 0;
  } catch (const std::exception&) {
    return false;  // The device has failed, which its next use tells.
  }
}

/// A captured operator has not run, so its result holds nothing. The thread's Run then warns of what it leaves out.
inline bool must_leave_out(const at::Tensor& tensor) {
  if (!is_capturing_on(tensor.device())) return false;
  ThreadNotes::of_this_thread().logged_in_a_capture = true;
  return true;
}

/// Without this, an allocation by the calling thread would ruin a capture on any other thread.
inline void work_beside_captures() {
  static auto* const exchange_mode = find_in_gpu_runtime<int(int*)>("ThreadExchangeStreamCaptureMode");
  int relaxed = 2;
  if (exchange_mode != nullptr) exchange_mode(&relaxed);
}

}  // namespace torchtally::detail
