#pragma once

#include <cmath>
#include <optional>

#include "torchtally/core/counts.hpp"
#include "torchtally/detail/face/fail.hpp"

namespace torchtally::detail {

/// Calls visit(name, the field of each) for each field.
template <class Visitor, class... AnyCounts>
void for_each_count(const Visitor& visit, AnyCounts&... counts) {
  visit("samples", counts.samples...);
  visit("tokens", counts.tokens...);
  visit("tokens_with_padding", counts.tokens_with_padding...);
  visit("loss_tokens", counts.loss_tokens...);
  visit("flops", counts.flops...);
}

inline void add_counts(Counts& total, const Counts& more) {
  for_each_count(
      [](const char* /*name*/, auto& sum, const auto& term) {
        if (term) sum = sum.value_or(0) + *term;
      },
      total, more);
}

inline void check_counts(const Counts& counts) {
  for_each_count(
      [](const char* name, const auto& count) {
        if (count && (*count < 0 || !std::isfinite(static_cast<double>(*count)))) {
          fail("Counts", "{} must be finite and at least 0, got {}", name, *count);
        }
      },
      counts);
}

/// Absent where the amount is unknown or no time passed.
template <class Number>
std::optional<double> per_second(const std::optional<Number>& amount, double seconds) {
  return amount && seconds > 0 ? std::optional{static_cast<double>(*amount) / seconds} : std::nullopt;
}

}  // namespace torchtally::detail
