#pragma once

// Users' keys and texts in a terminal's columns.

#include <cstddef>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/json.hpp"

namespace torchtally::detail {

/// The columns of the character that a byte of UTF-8 begins, and 0 inside a character. Every character of three or four
/// bytes counts as wide: a line may then fall short, but it never wraps.
constexpr std::size_t columns_of(char byte) {
  const auto value = static_cast<unsigned char>(byte);
  if (value >= 0xE0) return 2;
  return (value & 0xC0U) == 0x80 ? 0 : 1;
}

constexpr std::size_t columns_of(std::string_view text) {
  std::size_t columns = 0;
  for (const char byte : text) columns += columns_of(byte);
  return columns;
}

/// Any bytes as text that a terminal only shows. Beyond `columns`, of at least 5, its middle gives way to "...".
inline std::string fitted_text(std::string_view bytes, std::size_t columns) {
  std::string text = printable(nlohmann::json::parse(dump(bytes)).get<std::string>());
  if (columns_of(text) <= columns) return text;
  const std::size_t room = columns - 3;
  std::size_t used = 0;
  std::size_t head = 0;
  for (; used + columns_of(text[head]) <= room / 2; ++head) used += columns_of(text[head]);
  std::size_t tail = text.size();
  for (std::size_t at = tail - 1; used + columns_of(text[at]) <= room; --at) {
    used += columns_of(text[at]);
    if (columns_of(text[at]) > 0) tail = at;
  }
  return text.substr(0, head) + "..." + text.substr(tail);
}

}  // namespace torchtally::detail
