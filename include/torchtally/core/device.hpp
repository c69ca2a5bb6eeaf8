#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "torchtally/core/precision.hpp"

namespace torchtally {
namespace detail {
class CountedSteps;
struct StepSurvey;
}  // namespace detail

/// A point in an accelerator's queue of work. An event can be recorded again once it has been read.
class DeviceEvent {
 public:
  virtual ~DeviceEvent() = default;

  /// Puts the event behind all work queued so far, without waiting.
  virtual void record() = 0;
  /// Tells whether the device has got to the event, without waiting.
  virtual bool reached() = 0;
  /// Returns once the device has got to the event.
  virtual void wait() = 0;
  /// The device's seconds from `earlier` to this event. Both must be of this device, and must have been reached.
  virtual double seconds_since(const DeviceEvent& earlier) = 0;
};

/// The figures of a device's caching allocator, in bytes.
struct DeviceMemory {
  std::int64_t allocated = 0;  ///< What tensors hold.
  std::int64_t reserved = 0;   ///< What the allocator has taken from the driver, which includes `allocated`.
  std::int64_t peak = 0;       ///< The highest `allocated` since the last reset.
};

/// FLOPs, indexed by Precision.
using FlopsByPrecision = std::array<double, precision_names.size()>;

/// Counts the FLOPs of the operators that the training thread and its backward pass run. A new counter is paused.
class OperatorCounter {
 public:
  virtual ~OperatorCounter() = default;

  /// Starts to count, or counts on. A Run calls this on the training thread.
  virtual void resume() noexcept = 0;
  /// Stops counting until resume(). A Run calls this on the training thread.
  virtual void pause() noexcept = 0;
  /// The FLOPs that were counted so far.
  [[nodiscard]] virtual FlopsByPrecision flops() const = 0;
  /// The names of heavy operators that ran but have no formula.
  [[nodiscard]] virtual std::vector<std::string> uncounted() const = 0;

 private:
  friend class detail::CountedSteps;
  /// Tells of work that the count has missed. Mfu calls it before the first step, and after each step.
  virtual void survey_step(detail::StepSurvey& /*survey*/) {}
};

/// What the model runs on. This base class is the host without LibTorch; tt::environment(device) gives the real one.
class Device {
 public:
  virtual ~Device() = default;

  /// "cpu", or a GPU's name as its driver spells it.
  [[nodiscard]] virtual std::string name() const { return "cpu"; }
  /// An NVIDIA GPU's id, as NVML spells it.
  [[nodiscard]] virtual std::optional<std::string> uuid() const { return std::nullopt; }
  /// What runs the operators, such as "LibTorch 2.14.1". `torchtally compare` names a difference in it.
  [[nodiscard]] virtual std::optional<std::string> library() const { return std::nullopt; }
  /// Whether the device works on while the host goes ahead.
  [[nodiscard]] virtual bool is_accelerator() const { return false; }
  /// For a CPU: the threads that one operator runs on.
  [[nodiscard]] virtual std::optional<int> threads() const { return std::nullopt; }
  /// For a CPU: the cores that this process may use. A quota can make it a fraction.
  [[nodiscard]] virtual std::optional<double> cores() const { return std::nullopt; }

  /// Returns once all queued work is done.
  virtual void synchronize() {}
  /// Whether this thread's work is being captured in a graph. Nothing may then be waited for, asked for or timed.
  [[nodiscard]] virtual bool is_capturing() const noexcept { return false; }
  /// A new event, or null if the device has no timed events.
  virtual std::unique_ptr<DeviceEvent> make_event() { return nullptr; }
  /// The allocator's figures. Absent if the device has no allocator of its own.
  virtual std::optional<DeviceMemory> memory() { return std::nullopt; }
  /// Lowers DeviceMemory::peak to what is allocated at this moment.
  virtual void reset_peak_memory() {}

  /// Measures the most FLOP/s that matrix products could reach here.
  virtual std::optional<double> measure_peak_flops(Precision /*precision*/) { return std::nullopt; }
  /// A new counter, or null if operators cannot be counted.
  virtual std::unique_ptr<OperatorCounter> make_operator_counter() { return nullptr; }
};

}  // namespace torchtally
