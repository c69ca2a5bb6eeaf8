#pragma once

#include <fmt/format.h>

#include <array>
#include <cstddef>
#include <exception>
#include <optional>
#include <string>
#include <string_view>

#include "torchtally/core/context.hpp"
#include "torchtally/detail/face/services.hpp"
#include "torchtally/detail/figures/counts.hpp"
#include "torchtally/detail/time/phases.hpp"
#include "torchtally/system/peaks.hpp"

namespace torchtally::detail {

/// A device's peaks, each found when a product first runs in that precision.
class DevicePeaks {
 public:
  /// The rate that the device could reach on this mix of precisions. Absent, with a warning, if one has no peak.
  std::optional<double> peak_for(const FlopsByPrecision& mix, const Context& ctx) {
    double flops = 0;
    double seconds = 0;
    for (std::size_t precision = 0; precision < mix.size(); ++precision) {
      if (mix.at(precision) <= 0) continue;
      Peak& peak = peaks_.at(precision);
      if (!peak.sought) peak = find(static_cast<Precision>(precision), ctx);
      if (!peak.flops) return std::nullopt;
      flops += mix.at(precision);
      seconds += mix.at(precision) / *peak.flops;
    }
    return per_second(std::optional{flops}, seconds);
  }

  /// Such as "bf16" or "fp32+bf16".
  [[nodiscard]] std::string precisions() const {
    std::string names;
    for (std::size_t precision = 0; precision < peaks_.size(); ++precision) {
      if (peaks_.at(precision).flops) names.append(names.empty() ? "" : "+").append(precision_names.at(precision));
    }
    return names;
  }

  [[nodiscard]] std::string_view source() const {
    for (const Peak& peak : peaks_) {
      if (peak.flops && peak.measured) return "measured";
    }
    return "table";
  }

 private:
  struct Peak {
    bool sought = false;
    std::optional<double> flops{};
    bool measured = false;
  };

  static Peak find(Precision precision, const Context& ctx) {
    const std::string device = ctx.device.name();
    if (const auto listed = listed_peak_flops(device, precision)) return {.sought = true, .flops = listed};
    std::string obstacle = "it cannot be measured here";
    try {
      const TimeScope scope = services_of(ctx).time_callback(peak_measurement_account);
      if (const auto measured = ctx.device.measure_peak_flops(precision)) {
        return {.sought = true, .flops = measured, .measured = true};
      }
    } catch (const std::exception& error) {
      obstacle = fmt::format("measuring it failed ({})", error.what());
    }
    ctx.warn(fmt::format("[Mfu] MFU is absent: no {} peak is listed for '{}', and {}; set peak_flops",
                         to_string(precision), device, obstacle));
    return {.sought = true};
  }

  std::array<Peak, precision_names.size()> peaks_{};
};

}  // namespace torchtally::detail
