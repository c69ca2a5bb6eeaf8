#pragma once

#include <functional>
#include <memory>
#include <string>

#include "torchtally/core/device.hpp"
#include "torchtally/core/group.hpp"

namespace torchtally {

/// Gives seconds on a clock that never goes back. Its zero does not matter.
using Clock = std::function<double()>;

/// All that a Run takes from outside. Leave a field empty for its default.
struct Environment {
  /// It is read on the training thread only. The default is std::chrono::steady_clock.
  Clock clock{};
  /// The default is the host, without LibTorch.
  std::shared_ptr<Device> device{};
  /// The default is a group of one.
  std::shared_ptr<Group> group{};
  /// Gets each distinct warning once, one call at a time and under no lock. The default prints to stderr. A tracker's
  /// or a sampler's thread may make the call, where output() and figures() give recent totals, and no other member of
  /// the Run is safe to call.
  std::function<void(const std::string&)> warn{};
};

}  // namespace torchtally
