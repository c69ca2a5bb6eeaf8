#pragma once

// A shortcut past nlohmann's lexer, which would make the report of a million records take 10 s instead of 4. It knows
// only flat objects without blanks, whose texts are ASCII without escapes, and sends the events that sax_parse() would.

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <system_error>

namespace torchtally::detail::plain_line {

/// Removes a quoted text from the front of `rest`, and gives the text.
inline std::optional<std::string_view> take_text(std::string_view& rest) {
  if (!rest.starts_with('"')) return std::nullopt;
  const auto is_plain = [](char letter) { return letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\'; };
  const std::string_view text{rest.begin() + 1, std::find_if_not(rest.begin() + 1, rest.end(), is_plain)};
  if (!rest.substr(text.size() + 1).starts_with('"')) return std::nullopt;
  rest.remove_prefix(text.size() + 2);
  return text;
}

/// from_chars() also takes "nan", ".5", "5." and "05", which JSON does not.
inline bool is_json_number(std::string_view number) {
  if (number.starts_with('-')) number.remove_prefix(1);
  const auto has_digit = [&](std::size_t at) { return at < number.size() && number[at] >= '0' && number[at] <= '9'; };
  const std::size_t point = number.find('.');
  return has_digit(0) && (number[0] != '0' || !has_digit(1)) &&
         (point == std::string_view::npos || has_digit(point + 1));
}

/// Removes a number from the front of `rest`, and sends it.
template <class Events>
bool take_number(std::string_view& rest, Events& events) {
  double real = 0;
  const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), real);
  const std::string_view number = rest.substr(0, static_cast<std::size_t>(end - rest.data()));
  if (error != std::errc{} || !is_json_number(number)) return false;
  rest.remove_prefix(number.size());
  std::int64_t whole = 0;
  const auto as_whole = std::from_chars(number.data(), number.data() + number.size(), whole);
  if (as_whole.ptr != end) return events.number_float(real, {});
  return as_whole.ec == std::errc{} && events.number_integer(whole);
}

/// False if the line is not plain, and then only some of its events were sent.
template <class Events>
bool walk(std::string_view rest, Events& events) {
  if (!rest.starts_with('{') || !events.start_object(0)) return false;
  for (bool has_more = true; has_more; has_more = rest.starts_with(',')) {
    rest.remove_prefix(1);
    const std::optional<std::string_view> key = take_text(rest);
    if (!key || !rest.starts_with(':') || !events.key(*key)) return false;
    rest.remove_prefix(1);
    const std::optional<std::string_view> text = take_text(rest);
    const bool is_sent = text ? events.string(*text) : take_number(rest, events);
    if (!is_sent) return false;
  }
  return rest == "}" && events.end_object();
}

}  // namespace torchtally::detail::plain_line
