#pragma once

// Reads back what an event file of this library holds.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>

#include "torchtally/trackers/detail/event_cut.hpp"

namespace torchtally::detail::tfevents {

inline std::uint64_t take_varint(std::string_view& bytes) {
  std::uint64_t value = 0;
  for (unsigned shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<unsigned char>(bytes.front());
    bytes.remove_prefix(1);
    value |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) break;
  }
  return value;
}

/// Calls visit(field, bytes) for each field of a protobuf message. An integer is given no bytes.
template <class Visit>
void for_each_field(std::string_view message, const Visit& visit) {
  constexpr std::uint64_t integer = 0;
  constexpr std::uint64_t float64 = 1;
  constexpr std::uint64_t delimited = 2;
  while (!message.empty()) {
    const std::uint64_t key = take_varint(message);
    const std::uint64_t type = key & 7U;
    std::uint64_t size = type == float64 ? sizeof(double) : sizeof(float);
    if (type == integer || type == delimited) size = take_varint(message);
    const std::string_view bytes = message.substr(0, type == integer ? 0 : size);
    visit(key >> 3U, bytes);
    message.remove_prefix(bytes.size());
  }
}

/// Calls visit(step, tag, field) for each value of each summary, with the field that holds its content. It stops where
/// the file cannot be read.
template <class Visit>
void for_each_value(const std::filesystem::path& path, const Visit& visit) {
  constexpr std::size_t before_payload = 12;
  constexpr std::size_t after_payload = 4;
  constexpr std::uint64_t summary_field = 5;
  constexpr std::uint64_t tag_field = 1;
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  std::ifstream heads{path, std::ios::binary};
  std::ifstream events{path, std::ios::binary};
  std::string event;
  for (std::uintmax_t offset = 0; !error; offset += event.size()) {
    const auto head = read_head(heads, offset, size);
    if (!head) return;
    event.resize(head->end - offset);
    if (!events.read(event.data(), static_cast<std::streamsize>(event.size()))) return;
    const auto visit_value = [&](std::uint64_t /*field*/, std::string_view value) {
      std::string_view tag;
      for_each_field(value, [&](std::uint64_t field, std::string_view bytes) {
        if (field == tag_field) tag = bytes;
        if (field != tag_field) visit(head->step, tag, field);
      });
    };
    const auto payload = std::string_view{event}.substr(before_payload, event.size() - before_payload - after_payload);
    for_each_field(payload, [&](std::uint64_t field, std::string_view bytes) {
      if (field == summary_field) for_each_field(bytes, visit_value);
    });
  }
}

}  // namespace torchtally::detail::tfevents
