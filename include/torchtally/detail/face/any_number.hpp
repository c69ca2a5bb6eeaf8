#pragma once

#include <fmt/format.h>

#include <type_traits>

#include "torchtally/detail/face/non_finite.hpp"

namespace torchtally::detail {

/// A double for fmt that may be NaN or infinite. Under -ffast-math, a header-only fmt prints those as large numbers.
struct AnyNumber {
  explicit AnyNumber(double number) : value(number) {}
  double value;
};

/// AnyNumber for a double, and any other type as it is.
template <class T>
using Formatted = std::conditional_t<std::is_same_v<std::remove_cvref_t<T>, double>, AnyNumber, T>;

}  // namespace torchtally::detail

template <>
struct fmt::formatter<torchtally::detail::AnyNumber> : fmt::formatter<double> {
  fmt::format_context::iterator format(torchtally::detail::AnyNumber number, fmt::format_context& context) const {
    if (torchtally::detail::is_finite(number.value)) return fmt::formatter<double>::format(number.value, context);
    if (torchtally::detail::is_nan(number.value)) return fmt::format_to(context.out(), "nan");
    return fmt::format_to(context.out(), "{}inf", number.value > 0 ? "" : "-");
  }
};
