#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstring>
#include <string>
#include <string_view>

#include "torchtally/detail/support/os/iconv.hpp"

namespace torchtally::detail {

struct Encoding {
  const char* iconv_name;
  /// For messages.
  std::string_view name;
  /// Its byte-order mark.
  std::string_view mark;

  bool operator==(const Encoding& other) const { return mark == other.mark; }
};

namespace encodings {
inline constexpr Encoding utf8{"UTF-8", "UTF-8", "\xEF\xBB\xBF"};
inline constexpr Encoding utf16le{"UTF-16LE", "UTF-16", "\xFF\xFE"};
inline constexpr Encoding utf16be{"UTF-16BE", "UTF-16", "\xFE\xFF"};
inline constexpr Encoding utf32le{"UTF-32LE", "UTF-32", {"\xFF\xFE\0\0", 4}};
inline constexpr Encoding utf32be{"UTF-32BE", "UTF-32", {"\0\0\xFE\xFF", 4}};
inline constexpr Encoding windows1252{"CP1252", "Windows-1252", ""};
}  // namespace encodings

/// Goes by the byte-order mark, or else by where in the first bytes the zeros stand: UTF-8 text has none.
inline Encoding detect_encoding(std::string_view head) {
  using namespace encodings;
  for (const Encoding& encoding : {utf8, utf32le, utf32be, utf16le, utf16be}) {
    if (head.starts_with(encoding.mark)) return encoding;
  }
  head = head.substr(0, 4096);
  std::array<std::size_t, 4> zeros{};
  for (std::size_t i = 0; i < head.size(); ++i) zeros.at(i % 4) += head[i] == '\0' ? 1U : 0U;
  const std::size_t quads = head.size() / 4;
  if (quads > 0 && zeros[3] == quads && zeros[2] > quads / 2) return utf32le;
  if (quads > 0 && zeros[0] == quads && zeros[1] > quads / 2) return utf32be;
  // Spaces alone make a tenth of most text. Fewer zeros than that are damage, not an encoding.
  const std::size_t even = zeros[0] + zeros[2];
  const std::size_t odd = zeros[1] + zeros[3];
  if (odd > 4 * even && 20 * odd > head.size()) return utf16le;
  if (even > 4 * odd && 20 * even > head.size()) return utf16be;
  return utf8;
}

inline bool is_ascii(std::string_view bytes) {
  return std::ranges::all_of(bytes, [](char byte) { return static_cast<unsigned char>(byte) < 0x80; });
}

/// UTF-8 as wchar_t, which glibc converts without loading a module.
inline ConvertedText widen(std::string_view bytes) {
  static_assert(sizeof(wchar_t) == sizeof(char32_t));
  // glibc would let codes above U+10FFFF through.
  std::size_t end = 0;
  while (end < bytes.size() && bytes.substr(end, 2) < "\xF4\x90") ++end;
  return convert_text(bytes.substr(0, end), "UTF-8", "WCHAR_T");
}

/// How many bytes at the start are whole characters of UTF-8.
inline std::size_t valid_utf8_bytes(std::string_view bytes) {
  return is_ascii(bytes) ? bytes.size() : widen(bytes).bytes_used;
}

inline bool is_utf8(std::string_view bytes) { return valid_utf8_bytes(bytes) == bytes.size(); }

/// The bytes as UTF-8, up to the first character that is broken or cut off.
inline ConvertedText to_utf8(std::string_view bytes, const Encoding& encoding) {
  if (encoding != encodings::utf8) return convert_text(bytes, encoding.iconv_name, "UTF-8");
  const std::size_t size = valid_utf8_bytes(bytes);
  return {std::string{bytes.substr(0, size)}, size};
}

struct Character {
  char32_t code = 0;
  /// 0: the bytes are not a whole character.
  std::size_t bytes = 0;
};

/// The first character of UTF-8 text, which is not empty.
inline Character decode_utf8(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes.front());
  if (lead < 0x80) return {lead, 1};
  const auto size = static_cast<std::size_t>(std::countl_one(lead));
  const ConvertedText wide = widen(bytes.substr(0, size));
  Character character{.bytes = wide.bytes_used};
  if (character.bytes > 0) std::memcpy(&character.code, wide.text.data(), sizeof character.code);
  return character;
}

}  // namespace torchtally::detail
