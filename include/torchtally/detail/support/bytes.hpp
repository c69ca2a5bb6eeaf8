#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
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

inline std::string base64(std::string_view bytes) {
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (std::size_t i = 0; i < bytes.size(); i += 3) {
    const std::string_view group = bytes.substr(i, 3);
    const std::uint64_t bits = from_big_endian(group) << (8 * (3 - group.size()));
    for (std::size_t k = 0; k < 4; ++k) text += k <= group.size() ? digits[(bits >> (18 - (6 * k))) & 63U] : '=';
  }
  return text;
}

}  // namespace torchtally::detail
