#pragma once

// A run's TrainOutput, read from its parts.

#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/figures/summary.hpp"
#include "torchtally/detail/run/parts.hpp"

namespace torchtally::detail {

inline TrainOutput summary_of(const RunParts& run, const TimeLedger& time, const SecondsByName& step_parts) {
  TrainOutput result = summarize(run.window.tallies.run, time, step_parts, run.epochs.to_log(), run.folder.lost_time(),
                                 run.environment.group->size());
  result.checkpoints = run.state.checkpoints;
  return result;
}

/// What the ledger and the tallies say, without waiting for the device.
inline TrainOutput totals_of(const RunParts& run) {
  TrainOutput result = summary_of(run, run.timeline->ledger(), run.timeline->step_parts());
  result.callback_times = run.timeline->callback_times();
  if (const auto steady = run.timeline->steady_times()) {
    result.metrics["first_step_time"] = steady->first_step;
    result.metrics["first_data_time"] = steady->first_data;
  }
  run.steady.write(result.metrics);
  result.metrics["cpu_threads"] = run.environment.device->threads();
  result.metrics["cpu_cores"] = run.environment.device->cores();
  run.data_path.write(result.metrics);
  run.attention_shapes.write(result.metrics);
  add_all(result.metrics, run.step_insight.nonfinite_origin);
  if (result.checkpoints > 0 && !run.args.save_in_background) result.metrics["save_in_background"] = 0;
  return result;
}

/// The summary as it stands, before any callback has added to it.
inline TrainOutput settled_figures_of(RunParts& run) {
  run.timeline->settle();
  run.steady.take_times();
  run.window.tallies.read_losses();
  TrainOutput result = totals_of(run);
  add_all(result.metrics, run.window.for_the_summary(result.time));
  return result;
}

}  // namespace torchtally::detail
