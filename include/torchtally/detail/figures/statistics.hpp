#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <span>
#include <vector>

namespace torchtally::detail {

/// The place, from 0, of the least of `count` sorted values that `share` of them do not exceed.
inline std::size_t rank_of_quantile(std::size_t count, double share) {
  const auto rank = static_cast<std::size_t>(std::ceil((share * static_cast<double>(count)) - 1e-9));
  return std::clamp<std::size_t>(rank, 1, count) - 1;
}

/// These need at least one value.
inline double quantile_of(std::vector<double> values, double share) {
  const auto place = values.begin() + static_cast<std::ptrdiff_t>(rank_of_quantile(values.size(), share));
  std::nth_element(values.begin(), place, values.end());
  return *place;
}

inline double mean_of(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

inline double squares_about_the_mean(std::span<const double> values) {
  const double mean = mean_of(values);
  double sum = 0;
  for (const double value : values) sum += (value - mean) * (value - mean);
  return sum;
}

/// Student's t: the standard errors to each side of a 90% interval, within 0.5%. A verdict rests on one end of the
/// interval, and so is 95% sure. `degrees` is at least 1.
inline double errors_in_an_interval(std::size_t degrees) {
  constexpr std::array few{6.314, 2.920, 2.353, 2.132};
  if (degrees <= few.size()) return few.at(degrees - 1);
  const auto many = static_cast<double>(degrees);
  return 1.645 + (1.53 / many) + (1.6 / (many * many));
}

}  // namespace torchtally::detail
