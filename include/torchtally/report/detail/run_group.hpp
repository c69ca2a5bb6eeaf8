#pragma once

#include <algorithm>
#include <span>
#include <string>

#include "torchtally/report/detail/speed_difference.hpp"
#include "torchtally/report/detail/stored_run.hpp"

namespace torchtally::detail {

/// Whether the run's figures are those of a program that worked.
inline bool can_be_judged(const StoredRun& run) {
  return run.output.status ? run.output.status != RunStatus::failed : run.is_alive;
}

/// For a run that cannot be judged.
inline std::string cause_of_failure(const StoredRun& run) {
  const std::string after = fmt::format("after step {}", format_whole(run.output.global_step));
  if (!run.output.status) return fmt::format("died {}: its process is gone, and did not close it", after);
  // LibTorch's errors go on with a stack trace.
  const std::string reason = run.output.stop_reason.substr(0, run.output.stop_reason.find('\n'));
  return fmt::format("failed {}: {}", after, reason.empty() ? "its Run was destroyed before end()" : reason);
}

/// One column of a comparison: a run, or repeats of it.
struct RunGroup {
  std::string name;
  std::span<const StoredRun> runs;

  [[nodiscard]] Repeats summaries() const {
    Repeats all;
    for (const StoredRun& run : runs) all.push_back(&run.output.metrics);
    return all;
  }

  [[nodiscard]] bool can_be_judged() const { return std::ranges::all_of(runs, detail::can_be_judged); }
};

}  // namespace torchtally::detail
