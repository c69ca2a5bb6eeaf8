#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "torchtally/core/counts.hpp"
#include "torchtally/core/logs.hpp"
#include "torchtally/detail/figures/steady_figures.hpp"
#include "torchtally/detail/time/timeline.hpp"

namespace torchtally::detail {

/// Brings each step's work and its time together. An accelerator gives the time late, and other ranks the work.
class SteadyMeter {
 public:
  explicit SteadyMeter(Timeline& timeline) : timeline_(&timeline) {}

  /// Both take the run's totals so far.
  void start(const Counts& totals) { totals_ = totals; }
  void add_step(const Counts& totals) {
    untimed_.push_back({.steps = 1,
                        .tokens = growth(totals_.tokens, totals.tokens),
                        .samples = growth(totals_.samples, totals.samples)});
    totals_ = totals;
    take_times();
  }

  void take_times() {
    std::vector<Timeline::StepSeconds>& times = timeline_->untaken_steps();
    const std::size_t count = std::min(times.size(), untimed_.size());
    for (std::size_t i = 0; i < count; ++i) {
      untimed_[i].seconds = times[i].working;
      untimed_[i].wall = times[i].wall;
      figures_.add(untimed_[i]);
    }
    times.erase(times.begin(), times.begin() + static_cast<std::ptrdiff_t>(count));
    untimed_.erase(untimed_.begin(), untimed_.begin() + static_cast<std::ptrdiff_t>(count));
  }

  void write(Logs& summary) const {
    if (figures_.write_rates(summary, timeline_->late_step_seconds())) figures_.write_step_times(summary);
  }

 private:
  static double growth(std::optional<std::int64_t> before, std::optional<std::int64_t> now) {
    return static_cast<double>(now.value_or(0) - before.value_or(0));
  }

  Timeline* timeline_;
  Counts totals_;
  std::vector<Stretch> untimed_;
  SteadyFigures figures_;
};

}  // namespace torchtally::detail
