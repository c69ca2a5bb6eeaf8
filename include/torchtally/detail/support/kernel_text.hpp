#pragma once

// Parsing of the text in /proc and /sys.

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <system_error>
#include <vector>

namespace torchtally::detail::kernel_text {

/// The non-empty pieces between separators.
inline std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (std::size_t begin = 0; begin < text.size();) {
    const std::size_t end = std::min(text.find(separator, begin), text.size());
    if (end > begin) pieces.push_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return pieces;
}

inline std::string_view first_line(std::string_view text) { return text.substr(0, text.find('\n')); }

/// The whole number that the text opens with, after any blanks.
inline std::optional<std::int64_t> leading_number(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  std::int64_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc{}) return std::nullopt;
  return number;
}

/// The rest of the first line that opens with `key` and then a colon or a blank. Empty if there is no such line.
inline std::string_view text_field(std::string_view text, std::string_view key) {
  constexpr std::string_view separators = ": \t";
  for (auto at = text.find(key); at != std::string_view::npos; at = text.find(key, at + 1)) {
    const std::string_view rest = first_line(text.substr(at + key.size()));
    const bool opens_line = at == 0 || text[at - 1] == '\n';
    if (opens_line && rest.find_first_of(separators) == 0) {
      return rest.substr(std::min(rest.find_first_not_of(separators), rest.size()));
    }
  }
  return {};
}

/// The number on the line `key number` or `key: number`.
inline std::optional<std::int64_t> field(std::string_view text, std::string_view key) {
  return leading_number(text_field(text, key));
}

/// A field that the kernel gives in "kB", in bytes.
inline std::optional<std::int64_t> kilobyte_field(std::string_view text, std::string_view key) {
  const auto kilobytes = field(text, key);
  if (!kilobytes || *kilobytes < 0 || *kilobytes > INT64_MAX / 1024) return std::nullopt;
  return *kilobytes * 1024;
}

}  // namespace torchtally::detail::kernel_text
