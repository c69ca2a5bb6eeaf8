#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "torchtally/core/precision.hpp"

namespace torchtally {

/// A point in an accelerator's queue of work. It can be recorded again once it has been read.
class DeviceEvent {
 public:
  virtual ~DeviceEvent() = default;
  /// Puts the event behind all work queued so far. Does not wait.
  virtual void record() = 0;
  /// Whether the device has got there. Does not wait.
  virtual bool reached() = 0;
  virtual void wait() = 0;
  /// Both events are of one device, and reached.
  virtual double seconds_since(const DeviceEvent& earlier) = 0;
};

/// A caching allocator's figures, in bytes.
struct DeviceMemory {
  std::int64_t allocated = 0;
  /// Includes what is allocated.
  std::int64_t reserved = 0;
  /// Of allocated memory, since the last reset.
  std::int64_t peak = 0;
};

/// FLOPs, indexed by Precision.
using FlopsByPrecision = std::array<double, precision_names.size()>;

/// Counts the FLOPs of the operators that the training thread, and its backward pass, run. It starts paused.
class OperatorCounter {
 public:
  virtual ~OperatorCounter() = default;
  virtual void resume() noexcept = 0;
  virtual void pause() noexcept = 0;
  /// All that was counted so far.
  [[nodiscard]] virtual FlopsByPrecision flops() const = 0;
  /// The heavy operators that ran but could not be counted.
  [[nodiscard]] virtual std::vector<std::string> uncounted() const = 0;
};

/// What the model runs on. This base class is the host without LibTorch; tt::environment(device) gives the real one.
class Device {
 public:
  virtual ~Device() = default;

  /// For a GPU, as its driver spells it.
  [[nodiscard]] virtual std::string name() const { return "cpu"; }
  /// For an NVIDIA GPU, as NVML spells it.
  [[nodiscard]] virtual std::optional<std::string> uuid() const { return std::nullopt; }
  /// Whether work runs behind the host's back.
  [[nodiscard]] virtual bool is_accelerator() const { return false; }

  /// For a CPU: the threads that an operator runs on, and the cores that this process may use.
  [[nodiscard]] virtual std::optional<int> threads() const { return std::nullopt; }
  [[nodiscard]] virtual std::optional<double> cores() const { return std::nullopt; }

  virtual void synchronize() {}
  /// Null where the device has no timed events.
  virtual std::unique_ptr<DeviceEvent> make_event() { return nullptr; }

  virtual std::optional<DeviceMemory> memory() { return std::nullopt; }
  virtual void reset_peak_memory() {}

  /// The best FLOP/s that matrix products reach here.
  virtual std::optional<double> measure_peak_flops(Precision /*precision*/) { return std::nullopt; }
  /// Null where operators cannot be counted.
  virtual std::unique_ptr<OperatorCounter> make_operator_counter() { return nullptr; }
};

}  // namespace torchtally
