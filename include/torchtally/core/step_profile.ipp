#pragma once

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>

#include "torchtally/core/step_profile.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/folder/profile_json.hpp"

namespace torchtally {

TORCHTALLY_INLINE std::optional<double> StepProfile::tensor_peak_gib(std::int64_t samples) const {
  if (samples < 1) detail::fail("Profile", "tensor_peak_gib needs at least 1 sample, got {}", samples);
  std::optional<double> most;
  for (const Peak& peak : peaks) {
    most = std::max(most.value_or(0), peak.fixed_gib + (peak.gib_per_sample * static_cast<double>(samples)));
  }
  return most;
}

TORCHTALLY_INLINE void to_json(nlohmann::json& json, const StepProfile& profile) {
  json = detail::profile_to_json(profile);
}

}  // namespace torchtally
