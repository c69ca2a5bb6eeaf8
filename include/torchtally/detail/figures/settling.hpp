#pragma once

// Finds where a run has finished warming up. docs/metrics.md has the rule in words.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

#include "torchtally/detail/figures/statistics.hpp"
#include "torchtally/detail/figures/stretch.hpp"

namespace torchtally::detail {

/// How slow a stretch is for its work, by the standard of stretches that are taken to be warm.
class Slowness {
 public:
  Slowness(std::span<const Stretch> warm, WorkUnit unit) : unit_(unit) {
    std::vector<double> costs;
    costs.reserve(warm.size());
    for (const Stretch& stretch : warm) costs.push_back(cost_of(stretch));
    usual_ = quantile_of(costs, 0.5);
    constexpr double least_noise = 0.05;
    noise_ = std::max(least_noise, quantile_of(costs, 0.9) - usual_);
  }

  /// -1 for a usual stretch, and 0 at the edge of the noise. It ends at 3, so that a lone spike after a few usual steps
  /// does not make them all warm-up.
  [[nodiscard]] double of(const Stretch& stretch) const {
    return std::clamp(((cost_of(stretch) - usual_) / noise_) - 1, -1.0, 3.0);
  }

 private:
  [[nodiscard]] double cost_of(const Stretch& stretch) const {
    constexpr double instant = 1e-12;
    return std::log(std::max(stretch.seconds, instant) / std::max(stretch.*unit_, 1.0));
  }

  WorkUnit unit_;
  double usual_ = 0;
  double noise_ = 0;
};

/// How many of two or more stretches are warm-up: at least the first, and at most the first half.
inline std::size_t settling_stretches(std::span<const Stretch> all) {
  const std::size_t half = all.size() / 2;
  const std::span<const Stretch> warm = all.subspan(half);
  // A step that is long only because its batch is large is not warming up, nor is one whose batch is merely small.
  const Slowness by_step{warm, &Stretch::steps};
  const Slowness by_work{warm, finest_unit_of(sum_of(warm))};
  std::size_t settling = 1;
  double evidence = 0;
  double most_evidence = 0;
  // One step in ten is slow by chance, but seldom by this much.
  constexpr double least_gain = 0.5;
  for (std::size_t next = 1; next < half; ++next) {
    evidence += std::min(by_step.of(all[next]), by_work.of(all[next]));
    if (evidence < most_evidence + least_gain) continue;
    most_evidence = evidence;
    settling = next + 1;
  }
  return settling;
}

}  // namespace torchtally::detail
