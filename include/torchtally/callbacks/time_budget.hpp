#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "torchtally/core/callback.hpp"
#include "torchtally/detail/face/device_use.hpp"

namespace torchtally {

/// How long a run may take. Give `seconds`, `deadline` or both; the earlier end counts.
struct TimeBudgetOptions {
  /// Seconds from the run's begin(), above 0. A resumed run has all of them again.
  std::optional<double> seconds{};
  /// A moment in Unix seconds, as in SLURM_JOB_END_TIME. A value below 1e9, or of 1e11 or more, is refused.
  std::optional<double> deadline{};
  /// The seconds to leave unused, finite and at least 0. The margin must cover what comes after training. It must also
  /// cover the first save or evaluation, whose length is not yet known.
  double margin = 0;
};

/// Interrupts a run before its time is up.
///
///     trainer.add_callback(tt::TimeBudget{{.seconds = 4 * 3600, .margin = 120}});
///
/// The run is interrupted once another step, an evaluation and a save would not fit in the budget. Each of the three is
/// taken to last as long as the longest so far. The run ends as killed, so that a resume goes on, and its `stop_reason`
/// is "time budget". The callback asks for a checkpoint first, unless the step has a checkpoint or there is no
/// `output_dir`. Every attempt does at least one step.
class TimeBudget : public Callback, public detail::HostOnly {
 public:
  /// Throws an InputError if neither `seconds` nor `deadline` is set, or if an option is out of range.
  explicit TimeBudget(TimeBudgetOptions options);

  /// Works out when the budget ends.
  void on_train_begin(Context& ctx) override;
  /// Times the step, and interrupts the run if the time left is too short.
  void on_step_end(Context& ctx) override;
  /// Times the evaluation, and interrupts the run if the time left is too short.
  void on_evaluate(Context& ctx) override;
  /// Times the save, and interrupts the run if the time left is too short. It waits for a run's first save, even in the
  /// background, to learn how long a whole save takes. That matters because the run must wait for its last save.
  void on_save(Context& ctx) override;

  /// Gives "TimeBudget".
  [[nodiscard]] std::string name() const override;
  /// Saves the seconds of the longest evaluation and of the longest save.
  [[nodiscard]] nlohmann::json save_state() const override;
  /// A resumed run allows for these times from its first step.
  void load_state(const nlohmann::json& state) override;

 private:
  void lap(Context& ctx, double& longest);

  TimeBudgetOptions options_;
  double end_ = 0;
  double last_ = 0;
  double longest_step_ = 0;
  double longest_evaluation_ = 0;
  double longest_save_ = 0;
  bool has_timed_a_save_ = false;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/callbacks/time_budget.ipp"
#endif
