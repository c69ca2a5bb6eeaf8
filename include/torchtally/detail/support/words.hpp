#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "torchtally/detail/face/non_finite.hpp"

// Single words and numbers, as people type them. Nothing here depends on the locale.
namespace torchtally::detail {

inline std::string_view without_blanks(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n\f\v";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

inline std::string in_lower_case(std::string_view text) {
  std::string result{text};
  for (char& c : result) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return result;
}

/// The beginning of a UTF-8 text, of at most `bytes` and without half a character at its end.
inline std::string_view whole_characters_in(std::string_view text, std::size_t bytes) {
  if (text.size() <= bytes) return text;
  while (bytes > 0 && (static_cast<unsigned char>(text[bytes]) & 0xC0U) == 0x80) --bytes;
  return text.substr(0, bytes);
}

inline std::optional<bool> flag_in(std::string_view text) {
  const std::string word = in_lower_case(without_blanks(text));
  if (word == "true" || word == "yes" || word == "y" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "n" || word == "off" || word == "0") return false;
  return std::nullopt;
}

/// Takes +5, 1_000 and .inf too, but not NaN.
template <class Number>
std::optional<Number> number_in(std::string_view text) {
  std::string digits = in_lower_case(without_blanks(text));
  if (digits.starts_with('_') || digits.ends_with('_') || digits.starts_with("+-")) return std::nullopt;
  std::erase(digits, '_');
  if (digits.starts_with('+')) digits.erase(0, 1);
  if (digits == ".inf" || digits == "-.inf") std::erase(digits, '.');
  Number number{};
  const char* const end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, number);
  if (error != std::errc{} || stop != end || is_nan(static_cast<double>(number))) return std::nullopt;
  return number;
}

/// A JSON number, or a string that spells one.
template <class Json>
std::optional<double> real_from(const Json& value) {
  if (value.is_string()) return number_in<double>(value.template get_ref<const std::string&>());
  if (!value.is_number() || is_nan(value.template get<double>())) return std::nullopt;
  return value.template get<double>();
}

/// 18, 18.0, "18" or 1.8e1; nothing that would be rounded or wrapped.
template <std::integral Whole, class Json>
std::optional<Whole> whole_from(const Json& value) {
  const auto fitted = [](auto number) {
    return std::in_range<Whole>(number) ? std::optional{static_cast<Whole>(number)} : std::nullopt;
  };
  if (value.is_number_unsigned()) return fitted(value.template get<std::uint64_t>());
  if (value.is_number_integer()) return fitted(value.template get<std::int64_t>());
  if (value.is_string()) {
    if (const auto whole = number_in<Whole>(value.template get_ref<const std::string&>())) return whole;
  }
  const auto real = real_from(value);
  if (!real || std::abs(*real) >= 0x1p53 || *real != std::trunc(*real)) return std::nullopt;
  return fitted(static_cast<std::int64_t>(*real));
}

/// How many characters must be added, removed or changed to turn one word into the other.
inline std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  for (const char c : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t changed = diagonal + (c == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({changed, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

/// The one of `known` that `word` most likely stands for; empty if there are none. A part of a name, such as "epochs"
/// of "num_train_epochs", is nearer to it than most slips are.
template <class Words>
std::string nearest_word(std::string_view word, const Words& known) {
  const std::string typed = in_lower_case(word.substr(0, 100));
  std::string nearest;
  double least = 2;
  for (const std::string_view candidate : known) {
    const std::string name = in_lower_case(candidate.substr(0, 100));
    double distance = static_cast<double>(edit_distance(typed, name)) /
                      static_cast<double>(std::max({typed.size(), name.size(), std::size_t{1}}));
    if (typed.size() > 2 && name.find(typed) != std::string::npos) distance /= 2;
    if (distance < least) {
      least = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

}  // namespace torchtally::detail
