#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace torchtally::detail {

template <std::unsigned_integral Word>
std::string little_endian(Word value) {
  std::string bytes;
  for (unsigned i = 0; i < sizeof(Word); ++i) bytes += static_cast<char>(std::uint64_t{value} >> (8 * i));
  return bytes;
}

template <std::unsigned_integral Word>
std::string big_endian(Word value) {
  std::string bytes = little_endian(value);
  std::ranges::reverse(bytes);
  return bytes;
}

/// The number in up to eight bytes.
inline std::uint64_t from_big_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  for (const char byte : bytes) value = (value << 8U) | static_cast<unsigned char>(byte);
  return value;
}

inline std::uint64_t from_little_endian(std::string_view bytes) {
  return from_big_endian(std::string{bytes.rbegin(), bytes.rend()});
}

inline constexpr std::string_view base64_digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

inline std::string base64(std::string_view bytes) {
  std::string text;
  for (std::size_t i = 0; i < bytes.size(); i += 3) {
    const std::string_view group = bytes.substr(i, 3);
    const std::uint64_t bits = from_big_endian(group) << (8 * (3 - group.size()));
    for (std::size_t k = 0; k < 4; ++k) text += k <= group.size() ? base64_digits[(bits >> (18 - (6 * k))) & 63U] : '=';
  }
  return text;
}

/// Absent if the text has a letter that base64 has not.
inline std::optional<std::string> from_base64(std::string_view text) {
  std::string bytes;
  std::size_t bits = 0;
  unsigned unused_bits = 0;
  for (const char letter : text.substr(0, text.find_last_not_of('=') + 1)) {
    const std::size_t digit = base64_digits.find(letter);
    if (digit == std::string_view::npos) return std::nullopt;
    bits = (bits << 6U) | digit;
    unused_bits += 6;
    if (unused_bits < 8) continue;
    unused_bits -= 8;
    bytes += static_cast<char>(bits >> unused_bits);
  }
  return bytes;
}

}  // namespace torchtally::detail
