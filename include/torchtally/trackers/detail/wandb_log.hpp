#pragma once

// The frame of a W&B log, which is LevelDB's: blocks of 32 KiB, and each entry cut into chunks that cross no block.

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>

#include "torchtally/detail/formats/crc32c.hpp"
#include "torchtally/detail/support/bytes.hpp"
#include "torchtally/detail/support/file.hpp"

namespace torchtally::detail::wandb {

/// A name, a magic number and the version. They are part of the first block.
inline constexpr std::string_view file_start{":W&B\xE1\xBE\0", 7};
inline constexpr std::size_t block_bytes = 32768;
/// A checksum in four bytes, the length in two, and the Chunk in one.
inline constexpr std::size_t chunk_head_bytes = 7;

enum class Chunk : char { whole = 1, first, middle, last };

/// The bytes that add an entry to a file of `size` bytes.
inline std::string framed(std::string_view entry, std::uintmax_t size) {
  std::string bytes;
  for (bool is_first = true; is_first || !entry.empty(); is_first = false) {
    auto room = static_cast<std::size_t>(block_bytes - ((size + bytes.size()) % block_bytes));
    if (room < chunk_head_bytes) {
      bytes.append(room, '\0');
      room = block_bytes;
    }
    const std::string_view part = entry.substr(0, room - chunk_head_bytes);
    entry.remove_prefix(part.size());
    const Chunk if_ending = is_first ? Chunk::whole : Chunk::last;
    const Chunk if_going_on = is_first ? Chunk::first : Chunk::middle;
    std::string checked(1, static_cast<char>(entry.empty() ? if_ending : if_going_on));
    checked += part;
    bytes += little_endian(crc32(checked));
    bytes += little_endian(static_cast<std::uint16_t>(part.size()));
    bytes += checked;
  }
  return bytes;
}

/// Calls visit(entry) for each whole entry. It stops at damage, and is then false. An end that a kill tore is no
/// damage.
template <class Visitor>
bool for_each_entry(const std::filesystem::path& path, const Visitor& visit) {
  std::ifstream file{path, std::ios::binary};
  std::string block(block_bytes, '\0');
  std::string entry;
  for (bool is_first_block = true; !file.eof(); is_first_block = false) {
    file.read(block.data(), std::ssize(block));
    if (!file && !file.eof()) fail_on_file("read", path, {errno, std::generic_category()});
    std::string_view rest{block.data(), static_cast<std::size_t>(file.gcount())};
    if (is_first_block && !rest.starts_with(file_start)) return false;
    if (is_first_block) rest.remove_prefix(file_start.size());
    while (rest.size() >= chunk_head_bytes) {
      const auto length = static_cast<std::size_t>(from_little_endian(rest.substr(4, 2)));
      if (chunk_head_bytes + length > rest.size()) return file.eof();
      const std::string_view checked = rest.substr(chunk_head_bytes - 1, length + 1);
      if (crc32(checked) != from_little_endian(rest.substr(0, 4))) return false;
      rest.remove_prefix(chunk_head_bytes + length);
      entry += checked.substr(1);
      if (const auto chunk = static_cast<Chunk>(checked.front()); chunk == Chunk::whole || chunk == Chunk::last) {
        visit(std::string_view{entry});
        entry.clear();
      }
    }
  }
  return true;
}

}  // namespace torchtally::detail::wandb
