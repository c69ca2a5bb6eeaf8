#pragma once

// What the lists of a profile share on their way to the page.

#include <algorithm>
#include <cstddef>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/report/detail/curves_json.hpp"

namespace torchtally::detail {

/// 0 for what cannot be an amount of time, work or memory. A file may hold anything.
inline double as_amount(double number) { return is_finite(number) && number > 0 ? number : 0; }

/// Absent unless both are amounts above 0, and so is the result.
inline std::optional<double> quotient_of_amounts(double top, double bottom) {
  if (as_amount(top) == 0 || as_amount(bottom) == 0 || as_amount(top / bottom) == 0) return std::nullopt;
  return top / bottom;
}

/// From 0 to 1.
inline nlohmann::json bar_length(double part, double whole) {
  return short_number(std::min(1.0, quotient_of_amounts(part, whole).value_or(0)));
}

/// A step's part of a figure for the whole run.
inline double per_step(double figure, const TrainOutput& output) {
  return figure / std::max(1.0, static_cast<double>(output.global_step));
}

/// The first "rows" that fit into `most_bytes` of JSON, and how many are "left_out".
inline nlohmann::json rows_within(std::vector<nlohmann::json> rows, std::size_t most_bytes) {
  const std::size_t count = rows.size();
  std::size_t kept = 0;
  for (std::size_t bytes = 0; kept < count; ++kept) {
    bytes += dump(rows[kept]).size() + 1;
    if (bytes > most_bytes) break;
  }
  rows.resize(kept);
  return {{"rows", std::move(rows)}, {"left_out", count - kept}};
}

}  // namespace torchtally::detail
