#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace torchtally::detail {

enum class Encoding : std::uint8_t { utf8, utf16le, utf16be, utf32le, utf32be, windows1252 };

constexpr std::string_view encoding_name(Encoding encoding) {
  constexpr std::array<std::string_view, 6> names{"UTF-8", "UTF-16", "UTF-16", "UTF-32", "UTF-32", "Windows-1252"};
  return names.at(static_cast<std::size_t>(encoding));
}

struct DetectedEncoding {
  Encoding encoding = Encoding::utf8;
  /// The length of the byte-order mark, if there is one.
  std::size_t mark_bytes = 0;
};

/// Goes by the byte-order mark, or else by where in the first bytes the zeros stand: UTF-8 text has none.
inline DetectedEncoding detect_encoding(std::string_view head) {
  using namespace std::string_view_literals;
  if (head.starts_with("\xEF\xBB\xBF"sv)) return {Encoding::utf8, 3};
  if (head.starts_with("\xFF\xFE\0\0"sv)) return {Encoding::utf32le, 4};
  if (head.starts_with("\0\0\xFE\xFF"sv)) return {Encoding::utf32be, 4};
  if (head.starts_with("\xFF\xFE"sv)) return {Encoding::utf16le, 2};
  if (head.starts_with("\xFE\xFF"sv)) return {Encoding::utf16be, 2};

  head = head.substr(0, 4096);
  std::array<std::size_t, 4> zeros{};
  for (std::size_t i = 0; i < head.size(); ++i) zeros.at(i % 4) += head[i] == '\0' ? 1U : 0U;
  const std::size_t quads = head.size() / 4;
  if (quads > 0 && zeros[3] == quads && zeros[2] > quads / 2) return {Encoding::utf32le, 0};
  if (quads > 0 && zeros[0] == quads && zeros[1] > quads / 2) return {Encoding::utf32be, 0};
  // Spaces alone make a tenth of most text. Fewer zeros than that are damage, not an encoding.
  const std::size_t even = zeros[0] + zeros[2];
  const std::size_t odd = zeros[1] + zeros[3];
  if (odd > 4 * even && 20 * odd > head.size()) return {Encoding::utf16le, 0};
  if (even > 4 * odd && 20 * even > head.size()) return {Encoding::utf16be, 0};
  return {};
}

struct Character {
  char32_t code = 0;
  /// 0: the bytes are not a whole character in that encoding.
  std::size_t bytes = 0;
};

constexpr bool is_unicode_scalar(char32_t code) { return code < 0xD800 || (code > 0xDFFF && code <= 0x10FFFF); }

inline Character decode_utf8(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes.front());
  if (lead < 0x80) return {lead, 1};
  const std::size_t size = 2U + (lead >= 0xE0 ? 1U : 0U) + (lead >= 0xF0 ? 1U : 0U);
  if (lead < 0xC0 || lead > 0xF4 || bytes.size() < size) return {};
  char32_t code = lead & (0x7FU >> size);
  for (const char next : bytes.substr(1, size - 1)) {
    const auto byte = static_cast<unsigned char>(next);
    if ((byte & 0xC0U) != 0x80) return {};
    code = (code << 6U) | (byte & 0x3FU);
  }
  constexpr std::array<char32_t, 5> least{0, 0, 0x80, 0x800, 0x10000};
  return code >= least.at(size) && is_unicode_scalar(code) ? Character{code, size} : Character{};
}

inline char32_t code_unit(std::string_view bytes, bool big_endian) {
  char32_t unit = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    unit = (unit << 8U) | static_cast<unsigned char>(bytes[big_endian ? i : bytes.size() - 1 - i]);
  }
  return unit;
}

inline Character decode_utf16(std::string_view bytes, bool big_endian) {
  if (bytes.size() < 2) return {};
  const char32_t high = code_unit(bytes.substr(0, 2), big_endian);
  if (is_unicode_scalar(high)) return {high, 2};
  if (high > 0xDBFF || bytes.size() < 4) return {};
  const char32_t low = code_unit(bytes.substr(2, 2), big_endian);
  if (low < 0xDC00 || low > 0xDFFF) return {};
  return {0x10000 + ((high - 0xD800) << 10U) + (low - 0xDC00), 4};
}

inline Character decode_utf32(std::string_view bytes, bool big_endian) {
  const char32_t code = code_unit(bytes.substr(0, 4), big_endian);
  return bytes.size() >= 4 && is_unicode_scalar(code) ? Character{code, 4} : Character{};
}

inline Character decode_windows1252(std::string_view bytes) {
  // It is Latin-1 but for 0x80 to 0x9F, five of which are unused.
  constexpr std::array<char16_t, 32> upper{0x20AC, 0,      0x201A, 0x0192, 0x201E, 0x2026, 0x2020, 0x2021,
                                           0x02C6, 0x2030, 0x0160, 0x2039, 0x0152, 0,      0x017D, 0,
                                           0,      0x2018, 0x2019, 0x201C, 0x201D, 0x2022, 0x2013, 0x2014,
                                           0x02DC, 0x2122, 0x0161, 0x203A, 0x0153, 0,      0x017E, 0x0178};
  const auto byte = static_cast<unsigned char>(bytes.front());
  if (byte < 0x80 || byte > 0x9F) return {byte, 1};
  const char32_t code = upper.at(byte - 0x80U);
  return code != 0 ? Character{code, 1} : Character{};
}

/// The first character of `bytes`, which is not empty.
inline Character decode_character(std::string_view bytes, Encoding encoding) {
  switch (encoding) {
    case Encoding::utf8:
      return decode_utf8(bytes);
    case Encoding::utf16le:
    case Encoding::utf16be:
      return decode_utf16(bytes, encoding == Encoding::utf16be);
    case Encoding::utf32le:
    case Encoding::utf32be:
      return decode_utf32(bytes, encoding == Encoding::utf32be);
    case Encoding::windows1252:
      return decode_windows1252(bytes);
  }
  return {};
}

inline void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const unsigned trailing = 1U + (code >= 0x800 ? 1U : 0U) + (code >= 0x10000 ? 1U : 0U);
  text += static_cast<char>((0xFF80U >> trailing) | (code >> (6 * trailing)));
  for (unsigned i = trailing; i-- > 0;) text += static_cast<char>(0x80U | ((code >> (6 * i)) & 0x3FU));
}

inline bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t bytes = decode_utf8(text).bytes;
    if (bytes == 0) return false;
    text.remove_prefix(bytes);
  }
  return true;
}

}  // namespace torchtally::detail
