#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <system_error>

#include "torchtally/detail/support/bytes.hpp"
#include "torchtally/detail/support/file.hpp"

// Shortens an event file that this library wrote. Readers purge whole steps at best, and each in its own way.
namespace torchtally::detail::tfevents {

struct EventHead {
  double wall_time = 0;
  std::int64_t step = 0;
  /// The offset of the next event.
  std::uintmax_t end = 0;
};

/// `file` stands at `offset`. Nothing at the end of the file, or for an event that is torn.
inline std::optional<EventHead> read_head(std::ifstream& file, std::uintmax_t offset, std::uintmax_t file_size) {
  constexpr std::size_t frame = 16;
  constexpr std::size_t head_bytes = 32;
  constexpr std::size_t payload_at = 12;  // After the length and its checksum.
  constexpr std::size_t time_at = 13;
  constexpr std::size_t step_tag_at = 21;
  std::string bytes(head_bytes, '\0');
  file.read(bytes.data(), payload_at);
  const std::uint64_t length = from_little_endian(bytes.substr(0, 8));
  if (file_size - offset < frame || length == 0 || length > file_size - offset - frame) return std::nullopt;
  const std::uint64_t wanted = std::min<std::uint64_t>(head_bytes - payload_at, length);
  file.read(&bytes[payload_at], static_cast<std::streamsize>(wanted));
  file.ignore(static_cast<std::streamsize>(frame - payload_at + length - wanted));  // A seek would empty the buffer.

  std::uint64_t step = 0;
  bool more = bytes[step_tag_at] == '\x10';
  for (std::size_t i = 0; more && i < 10; ++i) {
    const auto byte = static_cast<unsigned char>(bytes[step_tag_at + 1 + i]);
    step |= std::uint64_t{byte & 0x7FU} << (7 * i);
    more = byte >= 0x80;
  }
  return EventHead{.wall_time = std::bit_cast<double>(from_little_endian(bytes.substr(time_at, 8))),
                   .step = static_cast<std::int64_t>(step),
                   .end = offset + frame + length};
}

/// Keeps the `opening` events, and then those before the first for which keep(step, seconds since the first) is false.
template <class Keep>
void cut_file(const std::filesystem::path& path, int opening, const Keep& keep) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  std::ifstream file{path, std::ios::binary};
  if (error || !file) fail_on_file("read", path, error ? error : std::error_code{errno, std::generic_category()});
  std::uintmax_t kept = 0;
  double start = 0;
  while (const auto event = read_head(file, kept, size)) {
    if (kept == 0) start = event->wall_time;
    if (opening > 0) {
      --opening;
    } else if (!keep(event->step, event->wall_time - start)) {
      break;
    }
    kept = event->end;
  }
  if (file.bad()) fail_on_file("read", path, {errno, std::generic_category()});
  if (kept < size) std::filesystem::resize_file(path, kept, error);
  if (error) fail_on_file("shorten", path, error);
}

}  // namespace torchtally::detail::tfevents
