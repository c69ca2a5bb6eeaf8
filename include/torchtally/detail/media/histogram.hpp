#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/media/media_item.hpp"
#include "torchtally/detail/media/number_array.hpp"

namespace torchtally::detail {

inline constexpr std::size_t histogram_buckets = 64;

/// Everything but the buckets. Where no value is finite, min is above max.
inline Histogram totals_of(const NumberArray& array) {
  Histogram totals{.min = std::numeric_limits<double>::max(), .max = std::numeric_limits<double>::lowest()};
  array.for_each_piece([&](std::span<const double> values) {
    for (const double value : values) {
      if (is_finite(value)) {
        totals.min = std::min(totals.min, value);
        totals.max = std::max(totals.max, value);
        totals.sum += value;
        totals.sum_of_squares += value * value;
      } else if (is_nan(value)) {
        ++totals.nans;
      } else {
        ++(value < 0 ? totals.negative_infinities : totals.positive_infinities);
      }
    }
  });
  return totals;
}

inline void fill_buckets(Histogram& histogram, const NumberArray& array) {
  const std::size_t last = histogram.counts.size() - 1;
  std::vector<double> edges;
  for (std::size_t index = 0; index <= last; ++index) edges.push_back(histogram.edge(index));
  // Halves, as the difference of two doubles can overflow.
  const double half_min = histogram.min / 2;
  const double scale = static_cast<double>(last + 1) / ((histogram.max / 2) - half_min);
  array.for_each_piece([&](std::span<const double> values) {
    for (const double value : values) {
      if (!is_finite(value)) continue;
      // Rounding can put the guess beside its bucket, so the edges have the last word.
      const double guess = ((value / 2) - half_min) * scale;
      std::size_t bucket = is_finite(guess) ? std::min(static_cast<std::size_t>(guess), last) : 0;
      while (bucket > 0 && value < edges[bucket]) --bucket;
      while (bucket < last && value >= edges[bucket + 1]) ++bucket;
      ++histogram.counts[bucket];
    }
  });
}

inline Histogram histogram_of(const NumberArray& array) {
  Histogram histogram = totals_of(array);
  if (histogram.min > histogram.max) {
    histogram.min = 0;
    histogram.max = 0;
    return histogram;
  }
  histogram.counts.resize(histogram.min < histogram.max ? histogram_buckets : 1);
  fill_buckets(histogram, array);
  return histogram;
}

}  // namespace torchtally::detail
