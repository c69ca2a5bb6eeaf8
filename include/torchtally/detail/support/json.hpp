#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/non_finite.hpp"

namespace torchtally::detail {

/// JSON has no non-finite numbers, so these strings stand for them.
inline std::string_view non_finite_name(double number) {
  if (is_nan(number)) return "NaN";
  return number > 0 ? "Infinity" : "-Infinity";
}

inline std::optional<double> non_finite_named(std::string_view name) {
  if (name == "NaN") return not_a_number();
  if (name == "Infinity") return infinity();
  if (name == "-Infinity") return -infinity();
  return std::nullopt;
}

inline nlohmann::json number_to_json(double number) {
  return is_finite(number) ? nlohmann::json(number) : nlohmann::json(non_finite_name(number));
}

/// Bytes that are not UTF-8 become U+FFFD, where a plain dump() would throw.
inline std::string dump(const nlohmann::json& json, int indent = -1) {
  return json.dump(indent, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// Null where the key is absent.
inline const nlohmann::json& member_of(const nlohmann::json& object, std::string_view key) {
  static const nlohmann::json absent;
  const auto found = object.find(std::string{key});
  return found != object.end() ? *found : absent;
}

/// The limit on a stored count, which leaves room to add to it.
inline constexpr std::int64_t largest_count = std::int64_t{1} << 61U;

/// get<std::int64_t>() would take any number, even one that does not fit.
inline std::int64_t count_from_json(const nlohmann::json& json) {
  const std::int64_t count = json.is_number_integer() ? json.get<std::int64_t>() : -1;
  if (count >= 0 && count <= largest_count) return count;
  const std::string got = json.is_number() ? json.dump() : json.type_name();
  throw nlohmann::json::type_error::create(302, "expected a whole number of at least 0 and at most 2^61, got " + got,
                                           nullptr);
}

inline void append_json_string(std::string& out, std::string_view text) {
  const auto is_plain = [](char letter) { return letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\'; };
  if (std::all_of(text.begin(), text.end(), is_plain)) {
    out.append(1, '"').append(text).append(1, '"');
  } else {
    out += dump(text);
  }
}

inline void append_json_number(std::string& out, double number) {
  if (!is_finite(number)) {
    append_json_string(out, non_finite_name(number));
    return;
  }
  const std::size_t start = out.size();
  fmt::format_to(std::back_inserter(out), "{}", number);
  if (out.find_first_of(".e", start) == std::string::npos) out += ".0";  // Stays a real number when read back.
}

/// Calls report(key, was, is) for each key whose value differs between two JSON objects.
template <class Report>
void for_each_change(const nlohmann::json& before, const nlohmann::json& now, const Report& report) {
  nlohmann::json all = before;
  all.update(now);
  for (const auto& item : all.items()) {
    const auto shown = [&](const nlohmann::json& side) {
      return side.contains(item.key()) ? printable(dump(side.at(item.key()))) : "unset";
    };
    if (shown(before) != shown(now)) report(item.key(), shown(before), shown(now));
  }
}

}  // namespace torchtally::detail
