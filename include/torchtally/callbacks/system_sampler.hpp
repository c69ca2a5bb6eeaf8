#pragma once

#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "torchtally/core/callback.hpp"
#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/boxed.hpp"

namespace torchtally {

namespace detail {
struct Probe;
struct SampleTargets;
struct SystemSources;
}  // namespace detail

/// What SystemSampler reads, and how often.
struct SystemSamplerOptions {
  /// The seconds between readings, finite and at least 0.01. There is also a reading when the run begins and when it
  /// ends.
  double period = 1;
  /// Whether to read NVIDIA GPUs, through NVML. On a machine without their driver, false spares you a warning.
  bool gpus = true;
  /// A folder on the disk to watch. If empty, it is `output_dir`, or else the working directory.
  std::filesystem::path disk_path{};
};

/// Reads the use of CPU, memory, disk and GPUs on a background thread.
///
///     trainer.add_callback(tt::SystemSampler{{.period = 0.5}});
///
/// Each reading becomes a `system` record, which goes to the trackers and to no hook. A figure that cannot be read is
/// left out, with one warning. docs/metrics.md lists the keys.
class SystemSampler : public Callback {
 public:
  /// Throws an InputError if `period` is out of range.
  explicit SystemSampler(SystemSamplerOptions options = {});
  /// @private For the library's tests: reads from stand-ins for /proc, /sys and NVML.
  SystemSampler(SystemSamplerOptions options, detail::SystemSources sources);

  /// The options that were last given.
  [[nodiscard]] const SystemSamplerOptions& options() const { return options_; }
  /// Replaces the options, from the next start() or run on. Throws as the constructor does.
  void set_options(SystemSamplerOptions options);

  /// Adds a figure of your own, from the next start() or run on. `read` is called on the sampler's thread. It gives a
  /// number, or nothing to leave the key out of that record. If it throws, the key is left out, with one warning.
  ///
  /// Throws an InputError if `read` is empty, or if the key is empty, reserved, or that of another probe.
  SystemSampler& add_probe(std::string key, std::function<std::optional<double>()> read);

  /// Begins to read before the run begins, so that the loading of the model is covered. The last 10,000 of these
  /// readings join the next run of this sampler or of a copy, with negative times.
  SystemSampler& start();

  /// Starts the thread, or takes over the thread of start(). Warns if the system cannot start a thread.
  void on_train_begin(Context& ctx) override;
  /// For the summary: stops the thread, and writes each key's mean and peak. A run of one process on a GPU with an
  /// energy meter also gets `energy_joules` and `tokens_per_joule`.
  void on_log(Context& ctx) override;
  /// Stops the thread, and writes the means and peaks into the summary of a run that failed.
  void on_exception(Context& ctx, std::exception_ptr error) override;

  /// Saves the sums behind the means and peaks, and the energy so far.
  [[nodiscard]] nlohmann::json save_state() const override;
  /// With this state, the summary of a resumed run covers all its attempts.
  void load_state(const nlohmann::json& state) override;

 private:
  struct EarlyStart;
  struct Sampling;

  [[nodiscard]] detail::SampleTargets targets() const;

  SystemSamplerOptions options_;
  std::vector<std::shared_ptr<detail::Probe>> probes_;
  detail::Boxed<Sampling> sampling_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/callbacks/system_sampler.ipp"
#endif
