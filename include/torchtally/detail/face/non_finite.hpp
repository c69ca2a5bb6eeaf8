#pragma once

// NaN and infinity, in a way that holds under -ffast-math. With that flag a compiler assumes that neither exists: it
// folds std::isnan() to false, drops such constants, and lets a comparison with NaN come out either way.

#include <bit>
#include <cstdint>

namespace torchtally::detail {

inline constexpr std::uint64_t infinity_bits = std::uint64_t{0x7FF} << 52U;

/// Keeps from the compiler where the bits come from. Clang would otherwise see through a test of them.
inline std::uint64_t concealed(std::uint64_t bits) {
  const volatile std::uint64_t copy = bits;
  return copy;
}

inline std::uint64_t magnitude_bits(double number) {
  return concealed(std::bit_cast<std::uint64_t>(number)) & (~std::uint64_t{0} >> 1U);
}

inline bool is_finite(double number) { return magnitude_bits(number) < infinity_bits; }
inline bool is_infinite(double number) { return magnitude_bits(number) == infinity_bits; }
inline bool is_nan(double number) { return magnitude_bits(number) > infinity_bits; }

/// Comparisons for where NaN may arrive. Each is false for it.
inline bool is_above(double number, double bound) { return !is_nan(number) && !is_nan(bound) && number > bound; }
inline bool is_at_least(double number, double bound) { return !is_nan(number) && !is_nan(bound) && number >= bound; }
inline bool is_within(double number, double least, double most) {
  return is_at_least(number, least) && !is_nan(most) && number <= most;
}

inline double infinity() { return std::bit_cast<double>(concealed(infinity_bits)); }
inline double not_a_number() { return std::bit_cast<double>(concealed(infinity_bits | (std::uint64_t{1} << 51U))); }

}  // namespace torchtally::detail
