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

/// Logs this process's resident memory as `cpu_memory_gib`, and its peak since the last record as
/// `cpu_memory_peak_gib`. The summary has the whole run's peak and its split by use. It also has the memory at the
/// start, the rise since then, and the limit that applied. docs/metrics.md lists the keys.
///
/// The peak is the kernel's own high-water mark, so no spike is missed. Each record restarts the mark, which also
/// restarts the ru_maxrss of getrusage(). Where the system forbids a restart, a record has a peak only if that peak is
/// the run's highest so far. Where the system does not tell the resident memory, there is a warning and no figure.
class CpuMemory : public Callback, public detail::HostOnly {
 public:
  /// There are no options.
  CpuMemory();

  /// Returns the free pages of malloc and of the tensor heap to the system and restarts the high-water mark, so that
  /// the run's figures leave out what came before.
  void on_train_begin(Context& ctx) override;
  /// Reads the resident memory, less often as the run goes on. Warns once if the memory grows steadily, by 16 MiB or
  /// more. The pages of mapped files do not count.
  void on_step_end(Context& ctx) override;
  /// With several ranks, writes each figure's highest value among the ranks.
  void on_gather(Context& ctx) override;
  /// In a run of one process, writes the figures into the train record or the summary.
  void on_log(Context& ctx) override;
  /// Writes this process's figures into the summary of a run that failed.
  void on_exception(Context& ctx, std::exception_ptr error) override;

  /// Gives "CpuMemory".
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
#include "torchtally/callbacks/cpu_memory.ipp"
#endif
