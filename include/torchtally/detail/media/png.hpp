#pragma once

// A PNG without compression, which every reader takes and which needs no library.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "torchtally/detail/formats/crc32c.hpp"
#include "torchtally/detail/media/media_item.hpp"
#include "torchtally/detail/support/bytes.hpp"

namespace torchtally::detail {

inline std::uint32_t adler32(std::string_view data) {
  constexpr std::uint32_t modulus = 65521;
  std::uint32_t low = 1;
  std::uint32_t high = 0;
  for (const char byte : data) {
    low = (low + static_cast<unsigned char>(byte)) % modulus;
    high = (high + low) % modulus;
  }
  return (high << 16U) | low;
}

/// A zlib stream of stored blocks. `data` is not empty.
inline std::string zlib_stored(std::string_view data) {
  std::string stream = "\x78\x01";
  for (std::string_view rest = data; !rest.empty();) {
    const auto size = static_cast<std::uint16_t>(std::min<std::size_t>(rest.size(), 0xFFFF));
    stream += size == rest.size() ? '\1' : '\0';  // Whether the block is the last.
    stream += little_endian(size) + little_endian(static_cast<std::uint16_t>(~size));
    stream += rest.substr(0, size);
    rest.remove_prefix(size);
  }
  return stream + big_endian(adler32(data));
}

inline std::string png_chunk(std::string_view type, std::string_view data) {
  std::string chunk = big_endian(static_cast<std::uint32_t>(data.size()));
  chunk += type;
  chunk += data;
  return chunk + big_endian(crc32(data, crc32(type)));
}

inline std::string png_of(const Image& image) {
  constexpr char bits_per_channel = 8;
  constexpr char grey = 0;
  constexpr char rgb = 2;
  constexpr char rgba = 6;
  const char with_colors = image.channels == 3 ? rgb : rgba;
  std::string header = big_endian(static_cast<std::uint32_t>(image.width));
  header += big_endian(static_cast<std::uint32_t>(image.height));
  header += {bits_per_channel, image.channels == 1 ? grey : with_colors, 0, 0, 0};

  const std::size_t row_bytes = image.width * image.channels;
  std::string rows;
  for (std::size_t row = 0; row < image.height; ++row) {
    rows += '\0';  // No filter.
    rows.append(image.pixels, row * row_bytes, row_bytes);
  }
  return "\x89PNG\r\n\x1A\n" + png_chunk("IHDR", header) + png_chunk("IDAT", zlib_stored(rows)) + png_chunk("IEND", "");
}

}  // namespace torchtally::detail
