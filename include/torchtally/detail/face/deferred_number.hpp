#pragma once

#include <cstddef>

namespace torchtally::detail {

/// After so many unread results, the finished ones are collected, so that a run which seldom logs does not grow.
inline constexpr std::size_t poll_interval = 1024;

/// A number that an accelerator may not have computed yet.
class DeferredNumber {
 public:
  virtual ~DeferredNumber() = default;
  /// Waits for the device if it has to.
  virtual double read() = 0;
  /// Starts the number on its way to the host. True once read() would not wait.
  virtual bool poll() = 0;
};

}  // namespace torchtally::detail
