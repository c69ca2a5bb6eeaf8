#pragma once

// Numbers as people read them: about three digits, and a unit that suits their size.

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/support/json.hpp"

namespace torchtally::detail {

constexpr double to_gib(std::int64_t bytes) { return static_cast<double>(bytes) / (1024.0 * 1024.0 * 1024.0); }

/// 1.23, 12.3, 123 or 1234.
inline std::string three_digits(double number) {
  const double size = std::abs(number);
  if (size < 0.9995 || size >= 1e6) return fmt::format("{:.3g}", number);
  return fmt::format("{:.{}f}", number, size < 9.995 ? 2 : size < 99.95 ? 1 : 0);
}

/// `units` are `base` apart, and begin with that of `number`.
template <std::size_t Count>
std::string in_suitable_unit(double number, double base, const std::array<std::string_view, Count>& units) {
  if (!is_finite(number)) return std::string{non_finite_name(number)};
  std::size_t unit = 0;
  for (; unit + 1 < Count && std::abs(number) >= 999.5; ++unit) number /= base;
  const bool is_whole = unit == 0 && number == std::floor(number);
  return (is_whole ? fmt::format("{:.0f}", number) : three_digits(number)).append(units.at(unit));
}

/// 0.0001235, 2.346, 12346 or NaN: for a loss, or a number of unknown meaning.
inline std::string format_number(double number) {
  if (!is_finite(number)) return std::string{non_finite_name(number)};
  const double size = std::abs(number);
  return size >= 999.95 && size < 1e7 ? fmt::format("{:.0f}", number) : fmt::format("{:.4g}", number);
}

/// 1,234,567
inline std::string format_whole(std::int64_t number) {
  std::string digits = std::to_string(number);
  const std::size_t sign = number < 0 ? 1 : 0;
  for (std::size_t end = digits.size(); end > sign + 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

/// 12, 12.3k, 1.23M, 4.56B or 7.89T
inline std::string format_count(double count) { return in_suitable_unit<5>(count, 1000, {"", "k", "M", "B", "T"}); }

/// 312 TFLOP
inline std::string format_flops(double flops) {
  return in_suitable_unit<9>(flops, 1000,
                             {" FLOP", " kFLOP", " MFLOP", " GFLOP", " TFLOP", " PFLOP", " EFLOP", " ZFLOP", " YFLOP"});
}

inline std::string format_flop_rate(double flops) { return format_flops(flops) + "/s"; }

/// 512 B, 1.50 MiB or 79.6 GiB
inline std::string format_bytes(double bytes) {
  return in_suitable_unit<6>(bytes, 1024, {" B", " KiB", " MiB", " GiB", " TiB", " PiB"});
}

inline std::string format_gib(double gib) { return format_bytes(gib * 0x1p30); }

/// 41.3% for 0.413. What is not nothing never reads as 0.
inline std::string format_percent(double fraction) {
  if (!is_finite(fraction)) return std::string{non_finite_name(fraction)};
  if (fraction > 0 && fraction < 0.0005) return "<0.1%";
  return fmt::format("{:.{}f}%", fraction * 100, fraction == 0 || fraction >= 0.9995 ? 0 : 1);
}

/// 250 us, 12.3 ms, 1.23 s, 4m 05s, 3h 20m or 2d 04h
inline std::string format_duration(double seconds) {
  if (!is_finite(seconds)) return std::string{non_finite_name(seconds)};
  if (seconds < 0) return "-" + format_duration(-seconds);
  if (seconds == 0) return "0 s";
  if (seconds < 59.95) return in_suitable_unit<4>(seconds * 1e9, 1000, {" ns", " us", " ms", " s"});
  if (seconds >= 1e9) return fmt::format("{:.3g} s", seconds);
  if (const auto whole = std::llround(seconds); whole < 3600) return fmt::format("{}m {:02}s", whole / 60, whole % 60);
  const auto minutes = std::llround(seconds / 60);
  if (minutes < 1440) return fmt::format("{}h {:02}m", minutes / 60, minutes % 60);
  const auto hours = std::llround(seconds / 3600);
  return fmt::format("{}d {:02}h", hours / 24, hours % 24);
}

}  // namespace torchtally::detail
