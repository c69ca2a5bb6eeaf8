#pragma once

#include <limits>
#include <optional>

#include "torchtally/core/counts.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/non_finite.hpp"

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

[[noreturn]] inline void fail_on_overflow(const char* name) {
  fail("Counts", "{} add up to more than the run's total can hold; check the counts that the steps report", name);
}

/// Throws, and changes nothing, where a sum would overflow.
inline void add_counts(Counts& total, const Counts& more) {
  Counts sums = total;
  for_each_count(
      []<class Number>(const char* name, std::optional<Number>& sum, const std::optional<Number>& term) {
        if (!term) return;
        if (*term > std::numeric_limits<Number>::max() - sum.value_or(0)) fail_on_overflow(name);
        sum = sum.value_or(0) + *term;
      },
      sums, more);
  total = sums;
}

inline void check_counts(const Counts& counts) {
  for_each_count(
      [](const char* name, const auto& count) {
        if (count && (*count < 0 || !is_finite(static_cast<double>(*count)))) {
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
