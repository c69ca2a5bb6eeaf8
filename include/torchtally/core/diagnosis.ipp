#pragma once

#include <algorithm>

#include "torchtally/core/diagnosis.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/figures/findings_on_health.hpp"
#include "torchtally/detail/figures/findings_on_layers.hpp"
#include "torchtally/detail/figures/findings_on_the_origin.hpp"
#include "torchtally/detail/figures/findings_on_the_peak.hpp"
#include "torchtally/detail/figures/findings_on_the_step.hpp"
#include "torchtally/detail/figures/findings_on_time.hpp"

namespace torchtally {

TORCHTALLY_INLINE std::vector<Finding> diagnose(const TrainOutput& output) {
  std::vector<Finding> findings;
  namespace find = detail::findings;
  for (const auto look :
       {find::data_wait, find::padding, find::slow_callbacks, find::frequent_checkpoints, find::frequent_evaluation,
        find::full_precision, find::straggler, find::cpu_shortage, find::cpu_contention, find::slow_precision,
        find::throttled_gpus, find::memory_trouble, find::unsteady_loss, find::costly_patterns, find::device_waits,
        find::low_mfu, find::no_gradient, find::attention_plans}) {
    if (output.global_step > 0) look(output, findings);
  }
  find::nonfinite_origin(output, findings);  // Also of a run that failed in its first step.
  std::stable_sort(findings.begin(), findings.end(),
                   [](const Finding& a, const Finding& b) { return a.gain_seconds > b.gain_seconds; });
  return findings;
}

}  // namespace torchtally
