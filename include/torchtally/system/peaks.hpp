#pragma once

#include <optional>
#include <string_view>

#include "torchtally/core/precision.hpp"
#include "torchtally/detail/face/listed_peaks.hpp"

namespace torchtally {

/// The published dense peak rate of one device, in FLOP/s. Absent if the table has no figure for that device and
/// precision. docs/mfu.md has the table and its sources.
///
/// `device_name` is spelt as the driver spells it, and only a whole name matches: "NVIDIA L4" is part of
/// "NVIDIA L40S", and a MIG slice carries the name of a GPU several times as fast.
constexpr std::optional<double> listed_peak_flops(std::string_view device_name, Precision precision) {
  constexpr std::string_view form_factor = " OAM";  // Some of AMD's drivers add it.
  if (device_name.starts_with("AMD ") && device_name.ends_with(form_factor)) {
    device_name.remove_suffix(form_factor.size());
  }
  for (const auto& peaks : detail::listed_peaks) {
    if (peaks.device == device_name && peaks.in(precision) > 0) return peaks.in(precision) * 1e12;
  }
  return std::nullopt;
}

}  // namespace torchtally
