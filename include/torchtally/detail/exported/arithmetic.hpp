#pragma once

// Python's arithmetic, which a graph does on sizes and on the results of item().

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>
#include <string_view>
#include <variant>

#include "torchtally/detail/exported/graph.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/non_finite.hpp"

namespace torchtally::detail::exported {

using Number = std::variant<bool, std::int64_t, double>;
using Numbers = std::span<const Number>;

inline double real_of(const Number& number) {
  return std::visit([](auto value) { return static_cast<double>(value); }, number);
}

inline bool is_true(const Number& number) { return is_nan(real_of(number)) || real_of(number) != 0; }

[[noreturn]] inline void fail_on_overflow() {
  fail(component, "a number that the graph computes does not fit 64 bits");
}

/// Rounds towards zero.
inline std::int64_t whole_of(const Number& number) {
  if (const auto* whole = std::get_if<std::int64_t>(&number)) return *whole;
  if (!is_above(0x1p63, std::abs(real_of(number)))) fail_on_overflow();
  return static_cast<std::int64_t>(real_of(number));
}

namespace arithmetic {

inline bool any_is_real(Numbers x) {
  return std::ranges::any_of(x, [](const Number& number) { return std::holds_alternative<double>(number); });
}

inline Number add(Numbers x) {
  if (any_is_real(x)) return real_of(x[0]) + real_of(x[1]);
  std::int64_t sum = 0;
  if (__builtin_add_overflow(whole_of(x[0]), whole_of(x[1]), &sum)) fail_on_overflow();
  return sum;
}

inline Number multiply(Numbers x) {
  if (any_is_real(x)) return real_of(x[0]) * real_of(x[1]);
  std::int64_t product = 0;
  if (__builtin_mul_overflow(whole_of(x[0]), whole_of(x[1]), &product)) fail_on_overflow();
  return product;
}

inline Number negate(Numbers x) { return multiply(std::array{x[0], Number{std::int64_t{-1}}}); }

inline Number subtract(Numbers x) { return add(std::array{x[0], negate(x.subspan(1))}); }

inline Number divide(Numbers x) {
  if (!is_true(x[1])) fail(component, "the graph divides a number by zero");
  return real_of(x[0]) / real_of(x[1]);
}

inline Number floor_divide(Numbers x) {
  const double quotient = real_of(divide(x));
  if (any_is_real(x)) return std::floor(quotient);
  const std::int64_t top = whole_of(x[0]);
  const std::int64_t bottom = whole_of(x[1]);
  if (bottom == -1) return negate(x);
  const bool was_rounded_up = top % bottom != 0 && (top < 0) != (bottom < 0);
  return (top / bottom) - (was_rounded_up ? 1 : 0);
}

inline Number modulo(Numbers x) { return subtract(std::array{x[0], multiply(std::array{floor_divide(x), x[1]})}); }

inline Number power(Numbers x) {
  const double real = std::pow(real_of(x[0]), real_of(x[1]));
  if (any_is_real(x) || whole_of(x[1]) < 0) return real;
  if (std::abs(real_of(x[0])) <= 1) return whole_of(real);
  Number result = std::int64_t{1};
  for (std::int64_t i = 0; i < whole_of(x[1]); ++i) result = multiply(std::array{result, x[0]});
  return result;
}

inline Number two_to_the(const Number& exponent) { return power(std::array{Number{std::int64_t{2}}, exponent}); }

template <class Compare>
Number compare(Numbers x) {
  if (!any_is_real(x)) return Compare{}(whole_of(x[0]), whole_of(x[1]));
  if (is_nan(real_of(x[0])) || is_nan(real_of(x[1]))) return std::is_same_v<Compare, std::not_equal_to<>>;
  return Compare{}(real_of(x[0]), real_of(x[1]));
}

template <class Compare>
Number extreme(Numbers x) {
  const Number& chosen = is_true(compare<Compare>(x)) ? x[0] : x[1];
  return any_is_real(x) ? real_of(chosen) : chosen;
}

template <class Combine>
Number bitwise(Numbers x) {
  const std::int64_t bits = Combine{}(whole_of(x[0]), whole_of(x[1]));
  const bool are_flags = std::holds_alternative<bool>(x[0]) && std::holds_alternative<bool>(x[1]);
  return are_flags ? Number{bits != 0} : Number{bits};
}

}  // namespace arithmetic

struct NumberFunction {
  std::string_view name;
  std::size_t arguments;
  Number (*call)(Numbers);
};

/// By Python's name without its module, such as "floordiv". Null for an unknown one.
inline const NumberFunction* number_function(std::string_view name) {
  using namespace arithmetic;
  static constexpr auto all = std::to_array<NumberFunction>({
      {"add", 2, add},
      {"sub", 2, subtract},
      {"mul", 2, multiply},
      {"truediv", 2, divide},
      {"floordiv", 2, floor_divide},
      {"mod", 2, modulo},
      {"pow", 2, power},
      {"neg", 1, negate},
      {"pos", 1, [](Numbers x) { return x[0]; }},
      {"abs", 1, [](Numbers x) { return real_of(x[0]) < 0 ? negate(x) : x[0]; }},
      {"eq", 2, compare<std::equal_to<>>},
      {"ne", 2, compare<std::not_equal_to<>>},
      {"lt", 2, compare<std::less<>>},
      {"le", 2, compare<std::less_equal<>>},
      {"gt", 2, compare<std::greater<>>},
      {"ge", 2, compare<std::greater_equal<>>},
      {"max", 2, extreme<std::greater<>>},
      {"min", 2, extreme<std::less<>>},
      {"and_", 2, bitwise<std::bit_and<>>},
      {"or_", 2, bitwise<std::bit_or<>>},
      {"xor", 2, bitwise<std::bit_xor<>>},
      {"lshift", 2, [](Numbers x) { return multiply(std::array{x[0], two_to_the(x[1])}); }},
      {"rshift", 2, [](Numbers x) { return floor_divide(std::array{x[0], two_to_the(x[1])}); }},
      {"not", 1, [](Numbers x) -> Number { return !is_true(x[0]); }},
      {"ite", 3, [](Numbers x) { return is_true(x[0]) ? x[1] : x[2]; }},
      {"float", 1, [](Numbers x) -> Number { return real_of(x[0]); }},
      {"int", 1, [](Numbers x) -> Number { return whole_of(x[0]); }},
      {"trunc", 1, [](Numbers x) -> Number { return whole_of(x[0]); }},
      {"floor", 1, [](Numbers x) -> Number { return whole_of(std::floor(real_of(x[0]))); }},
      {"ceil", 1, [](Numbers x) -> Number { return whole_of(std::ceil(real_of(x[0]))); }},
      {"round", 1, [](Numbers x) -> Number { return whole_of(std::nearbyint(real_of(x[0]))); }},
      {"sqrt", 1, [](Numbers x) -> Number { return std::sqrt(real_of(x[0])); }},
      {"log2", 1, [](Numbers x) -> Number { return std::log2(real_of(x[0])); }},
  });
  name.remove_prefix(name.rfind('.') + 1);
  for (const std::string_view prefix : {"sym_", "_sym_"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  const auto* const found = std::ranges::find(all, name, &NumberFunction::name);
  return found != all.end() ? found : nullptr;
}

}  // namespace torchtally::detail::exported
