#pragma once

#include <atomic>
#include <memory>

namespace torchtally {
class Device;
}  // namespace torchtally

namespace torchtally::detail {

/// LibTorch's TF32 switches stay as they were set for as long as this lives.
struct Tf32Hold {
  std::shared_ptr<void> setting{};
  /// The device is known to compute float32 in full whatever the switches say.
  bool has_no_effect = false;
};

/// How a Run without LibTorch reaches the switches. The torch layer sets it at start-up.
inline std::atomic<Tf32Hold (*)(bool on, const Device& device)> tf32_switcher{nullptr};

}  // namespace torchtally::detail
