#pragma once

#include <exception>
#include <nlohmann/json.hpp>
#include <string>

#include "torchtally/callbacks/mfu_options.hpp"
#include "torchtally/core/callback.hpp"
#include "torchtally/detail/face/boxed.hpp"
#include "torchtally/detail/face/device_use.hpp"
#include "torchtally/system/peaks.hpp"

namespace torchtally {

namespace detail {
class MfuMeter;
}  // namespace detail

/// Logs model FLOPs utilization: the model's FLOPs over what the devices could have done in the same time, as a
/// fraction.
///
///     trainer.add_callback(tt::Mfu{});
///
/// Each process's first step is left out, because kernels load and the heap grows in that step. docs/mfu.md lists the
/// keys.
///
/// The FLOPs come from Counts::flops, or else from a formula in the options, or else from counting operators. If any
/// work goes uncounted, MFU is absent and one warning says why. A forward pass that is run again, as by recompute(),
/// counts only towards `hfu`. With several ranks, add an Mfu on each.
class Mfu : public Callback, public detail::HostOnly {
 public:
  /// Counts operators, and finds the device's peak by itself.
  Mfu();
  /// Throws an InputError if the options break a rule of MfuOptions.
  explicit Mfu(const MfuOptions& options);

  /// The options that were last given.
  [[nodiscard]] const MfuOptions& options() const;
  /// Replaces the options, between runs. Throws as the constructor does.
  void set_options(const MfuOptions& options);

  /// Starts counting operators, unless the options give a formula and also `dtype` or `peak_flops`.
  void on_train_begin(Context& ctx) override;
  /// Adds the micro-batch's FLOPs to those of the step.
  void on_substep_end(Context& ctx) override;
  /// Adds the step's FLOPs to those of the run. If the peak rate is not known, it is measured here after the first
  /// step.
  void on_step_end(Context& ctx) override;
  /// Tells the other ranks if this rank's count of FLOPs may be incomplete.
  void on_gather(Context& ctx) override;
  /// Writes the MFU and the FLOP/s. The summary also gets the total FLOPs, the peak, and where both came from.
  void on_log(Context& ctx) override;
  /// Stops counting operators.
  void on_train_end(Context& ctx) override;
  /// Stops counting operators, and writes the summary's figures for the steps that were done.
  void on_exception(Context& ctx, std::exception_ptr error) override;

  /// Gives "Mfu".
  [[nodiscard]] std::string name() const override;
  /// Saves the total FLOPs so far and their source. Gives null if the total is not known.
  [[nodiscard]] nlohmann::json save_state() const override;
  /// A resumed run adds its FLOPs to this total.
  void load_state(const nlohmann::json& state) override;

 private:
  detail::Boxed<detail::MfuMeter> meter_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/callbacks/mfu.ipp"
#endif
