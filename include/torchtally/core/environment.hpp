#pragma once

#include <atomic>
#include <chrono>
#include <cstdio>
#include <functional>
#include <memory>
#include <string>

#include "torchtally/core/device.hpp"
#include "torchtally/core/error.hpp"
#include "torchtally/core/group.hpp"

namespace torchtally {

/// Gives seconds on a monotonic clock.
using Clock = std::function<double()>;

/// What a Run reads from outside. An empty field gets the default: the steady clock, the host, a group of one, stderr.
struct Environment {
  /// Called on the training thread only.
  Clock clock{};
  std::shared_ptr<Device> device{};
  std::shared_ptr<Group> group{};
  /// Gets each distinct warning once, from any thread but one at a time.
  std::function<void(const std::string&)> warn{};
};

}  // namespace torchtally
