#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace torchtally::detail {

inline double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

using SteadyTime = std::chrono::steady_clock::time_point;

/// So many seconds from now. Anything beyond a year is a year, so that no clock overflows.
inline SteadyTime seconds_from_now(double seconds) {
  constexpr double year = 365.0 * 24 * 3600;
  const std::chrono::duration<double> wait{seconds > 0 ? std::min(seconds, year) : 0};
  return std::chrono::steady_clock::now() + std::chrono::duration_cast<SteadyTime::duration>(wait);
}

inline std::int64_t unix_milliseconds(std::chrono::system_clock::time_point time) {
  return std::chrono::floor<std::chrono::milliseconds>(time.time_since_epoch()).count();
}

inline std::chrono::system_clock::time_point from_unix_milliseconds(std::int64_t milliseconds) {
  return std::chrono::system_clock::time_point{std::chrono::milliseconds{milliseconds}};
}

}  // namespace torchtally::detail
