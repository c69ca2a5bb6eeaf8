#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <exception>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>

#include "torchtally/core/context.hpp"
#include "torchtally/detail/face/services.hpp"
#include "torchtally/detail/figures/counts.hpp"
#include "torchtally/detail/time/phases.hpp"
#include "torchtally/system/peaks.hpp"

namespace torchtally::detail {

inline FlopsByPrecision all_in(Precision precision) {
  FlopsByPrecision mix{};
  mix.at(static_cast<std::size_t>(precision)) = 1;
  return mix;
}

/// Such as "bf16" or "fp32+bf16".
inline std::string names_of(const FlopsByPrecision& mix) {
  std::string names;
  for (std::size_t precision = 0; precision < mix.size(); ++precision) {
    if (mix.at(precision) > 0) names.append(names.empty() ? "" : "+").append(precision_names.at(precision));
  }
  return names;
}

/// A device's peaks, each found when a product first runs in that precision.
class DevicePeaks {
 public:
  /// The rate that the device could reach on this mix of precisions. Absent, with a warning, if one has no peak.
  std::optional<double> peak_for(const FlopsByPrecision& mix, const Context& ctx) {
    double flops = 0;
    double seconds = 0;
    for (std::size_t precision = 0; precision < mix.size(); ++precision) {
      if (mix.at(precision) <= 0) continue;
      std::optional<double>& peak = applied_.at(precision);
      if (!peak) peak = peak_to_apply(static_cast<Precision>(precision), ctx);
      if (!peak) return std::nullopt;
      flops += mix.at(precision);
      seconds += mix.at(precision) / *peak;
    }
    return per_second(std::optional{flops}, seconds);
  }

  /// The precisions that peak_for() has had a peak for.
  [[nodiscard]] std::string precisions() const {
    FlopsByPrecision peaks{};
    std::ranges::transform(applied_, peaks.begin(), [](const auto& peak) { return peak.value_or(0); });
    return names_of(peaks);
  }

  [[nodiscard]] std::string_view source() const {
    for (std::size_t precision = 0; precision < found_.size(); ++precision) {
      if (applied_.at(precision) && found_.at(precision).measured) return "measured";
    }
    return "table";
  }

  /// A precision that has a tenth of the mix or more, and that the device is slow in.
  std::optional<Precision> slow_precision(const FlopsByPrecision& mix, const Context& ctx) {
    const double all = std::accumulate(mix.begin(), mix.end(), 0.0);
    for (const Precision precision : {Precision::fp64, Precision::bf16, Precision::fp16, Precision::fp8}) {
      const double flops = mix.at(static_cast<std::size_t>(precision));
      if (flops <= 0 || flops < all / 10) continue;
      if (precision == Precision::fp64) return precision;
      const bool is_cheap_to_tell = is_cpu(ctx) || applied_.at(static_cast<std::size_t>(precision));
      if (is_cheap_to_tell && lacks_unit_for(precision, ctx)) return precision;
    }
    return std::nullopt;
  }

  /// To compare with. An accelerator is not measured for that alone, as that takes long.
  std::optional<double> fp32_peak(const Context& ctx) {
    if (is_cpu(ctx)) return found(Precision::fp32, ctx).flops;
    return listed_peak_flops(ctx.device.name(), Precision::fp32);
  }

 private:
  struct Peak {
    bool sought = false;
    std::optional<double> flops{};
    bool measured = false;
    std::string obstacle = "it cannot be measured here";
  };

  static bool is_cpu(const Context& ctx) { return !ctx.device.is_accelerator() && ctx.device.name() == "cpu"; }

  /// Whether a precision that is meant to be faster than fp32 is not.
  bool lacks_unit_for(Precision precision, const Context& ctx) {
    if (precision != Precision::bf16 && precision != Precision::fp16 && precision != Precision::fp8) return false;
    const std::optional<double> own = found(precision, ctx).flops;
    const std::optional<double> fp32 = fp32_peak(ctx);
    return own && fp32 && *own < 1.1 * *fp32;
  }

  /// Without a unit of its own, a precision is computed in fp32. A lower peak would make the slower run look better.
  std::optional<double> peak_to_apply(Precision precision, const Context& ctx) {
    if (lacks_unit_for(precision, ctx)) return fp32_peak(ctx);
    const Peak& peak = found(precision, ctx);
    if (!peak.flops) {
      ctx.warn(fmt::format("[Mfu] MFU is absent: no {} peak is listed for '{}', and {}; set peak_flops",
                           to_string(precision), ctx.device.name(), peak.obstacle));
    }
    return peak.flops;
  }

  const Peak& found(Precision precision, const Context& ctx) {
    Peak& peak = found_.at(static_cast<std::size_t>(precision));
    if (!peak.sought) peak = find(precision, ctx);
    return peak;
  }

  static Peak find(Precision precision, const Context& ctx) {
    if (const auto listed = listed_peak_flops(ctx.device.name(), precision)) return {.sought = true, .flops = listed};
    try {
      const TimeScope scope = services_of(ctx).time_callback(peak_measurement_account);
      return {.sought = true, .flops = ctx.device.measure_peak_flops(precision), .measured = true};
    } catch (const std::exception& error) {
      return {.sought = true, .obstacle = fmt::format("measuring it failed ({})", error.what())};
    }
  }

  std::array<Peak, precision_names.size()> found_{};
  std::array<std::optional<double>, precision_names.size()> applied_{};
};

}  // namespace torchtally::detail
