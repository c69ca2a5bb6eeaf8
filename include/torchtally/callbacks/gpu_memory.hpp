#pragma once

#include <exception>
#include <nlohmann/json.hpp>
#include <string>

#include "torchtally/core/callback.hpp"
#include "torchtally/core/footprint.hpp"
#include "torchtally/core/json.hpp"
#include "torchtally/detail/face/boxed.hpp"
#include "torchtally/detail/face/device_use.hpp"

namespace torchtally {

namespace detail {
class MemoryMeter;
}  // namespace detail

/// Logs the figures of the accelerator's caching allocator: `gpu_memory_allocated_gib`, `gpu_memory_reserved_gib`, and
/// the peak of allocated memory since the last record as `gpu_memory_peak_gib`. The summary has the whole run's peak
/// and its split by use. It also has the memory at the start, and the rise since then. docs/metrics.md lists the keys.
///
/// Each record restarts LibTorch's peak statistics. The callback never waits for the device, and writes nothing on a
/// CPU.
class GpuMemory : public Callback, public detail::HostOnly {
 public:
  /// There are no options.
  GpuMemory();

  /// Restarts the high-water mark, so that the run's peak leaves out what came before.
  void on_train_begin(Context& ctx) override;
  /// Reads the allocated memory, less often as the run goes on. Warns once if the memory grows steadily, by 16 MiB or
  /// more.
  void on_step_end(Context& ctx) override;
  /// With several ranks, writes each figure's highest value among the ranks.
  void on_gather(Context& ctx) override;
  /// In a run of one process, writes the figures into the train record or the summary.
  void on_log(Context& ctx) override;
  /// Writes this process's figures into the summary of a run that failed.
  void on_exception(Context& ctx, std::exception_ptr error) override;

  /// Gives "GpuMemory".
  [[nodiscard]] std::string name() const override;
  /// Saves the rise in memory, and the peaks of the run and of the current window. It does not restart the high-water
  /// mark.
  [[nodiscard]] nlohmann::json save_state() const override;
  /// A resumed run goes on from the saved figures.
  void load_state(const nlohmann::json& state) override;

 private:
  detail::Boxed<detail::MemoryMeter> meter_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/callbacks/gpu_memory.ipp"
#endif
