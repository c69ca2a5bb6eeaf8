#pragma once

#include <optional>

namespace torchtally::detail {

/// Model FLOPs on their way from one rank's Mfu into the job's total. NaN stands for work that was not counted.
struct JobFlops {
  /// This rank's, of the step that is ending.
  std::optional<double> step{};
  /// All ranks', since this process began.
  double total = 0;
  std::optional<double> first_step{};
  /// Forward work that was run again: this rank's in the step that is ending, and all ranks' after the first step.
  double step_recomputed = 0;
  double steady_recomputed = 0;
};

}  // namespace torchtally::detail
