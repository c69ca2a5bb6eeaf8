#pragma once

// CRC-32C (Castagnoli), and zlib's CRC-32. `before` is the checksum of what came earlier, so that a long file can be
// taken in pieces.

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace torchtally::detail {

/// Takes eight bytes at a time, through one table for each.
template <std::uint32_t reflected_polynomial>
std::uint32_t crc_by_tables(std::string_view data, std::uint32_t before) {
  static const auto tables = [] {
    std::array<std::array<std::uint32_t, 256>, 8> made{};
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
      std::uint32_t crc = byte;
      for (auto& table : made) {
        for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) != 0 ? reflected_polynomial : 0U);
        table[byte] = crc;
      }
    }
    return made;
  }();
  std::uint32_t crc = ~before;
  const auto entry = [&](std::size_t table, std::size_t at, std::uint32_t carried = 0) {
    return tables[table][(static_cast<unsigned char>(data[at]) ^ carried) & 0xFFU];
  };
  for (; data.size() >= 8; data.remove_prefix(8)) {
    crc = entry(7, 0, crc) ^ entry(6, 1, crc >> 8U) ^ entry(5, 2, crc >> 16U) ^ entry(4, 3, crc >> 24U) ^ entry(3, 4) ^
          entry(2, 5) ^ entry(1, 6) ^ entry(0, 7);
  }
  for (; !data.empty(); data.remove_prefix(1)) crc = entry(0, 0, crc) ^ (crc >> 8U);
  return ~crc;
}

/// The checksum of zlib and PNG.
inline std::uint32_t crc32(std::string_view data, std::uint32_t before = 0) {
  return crc_by_tables<0xEDB88320U>(data, before);
}

inline std::uint32_t crc32c_by_tables(std::string_view data, std::uint32_t before = 0) {
  return crc_by_tables<0x82F63B78U>(data, before);
}

#if defined(__x86_64__) && defined(__GNUC__)

[[gnu::target("sse4.2")]] inline std::uint32_t crc32c_by_instruction(std::string_view data, std::uint32_t before) {
  const char* next = data.data();
  unsigned long long crc = ~before;
  for (std::size_t words = data.size() / 8; words > 0; --words, next += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, next, 8);
    crc = __builtin_ia32_crc32di(crc, word);
  }
  return crc32c_by_tables({next, data.size() % 8}, ~static_cast<std::uint32_t>(crc));
}

inline std::uint32_t crc32c(std::string_view data, std::uint32_t before = 0) {
  return __builtin_cpu_supports("sse4.2") ? crc32c_by_instruction(data, before) : crc32c_by_tables(data, before);
}

#else

inline std::uint32_t crc32c(std::string_view data, std::uint32_t before = 0) { return crc32c_by_tables(data, before); }

#endif

}  // namespace torchtally::detail
