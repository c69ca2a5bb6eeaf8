#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/json_text.hpp"

// A safetensors file is the length of its header in 8 bytes, the header in JSON, and the tensors back to back.
namespace torchtally::detail::safetensors {

static_assert(std::endian::native == std::endian::little, "safetensors needs a little-endian machine");

inline constexpr std::int64_t length_bytes = 8;
inline constexpr std::int64_t max_json_bytes = 100'000'000;
inline constexpr std::size_t max_json_depth = 32;
inline constexpr std::size_t max_json_values = 10'000'000;
inline constexpr std::size_t max_dimensions = 64;
inline constexpr std::string_view metadata_key = "__metadata__";

using Metadata = std::map<std::string, std::string>;

struct Entry {
  std::string name{};
  std::string dtype{};
  std::vector<std::int64_t> shape{};
  std::int64_t bytes = 0;
  /// From the end of the header.
  std::int64_t offset = 0;
};

struct Header {
  /// In the order of their data.
  std::vector<Entry> entries{};
  Metadata metadata{};
};

template <class... Args>
[[noreturn]] void refuse(const std::filesystem::path& path, fmt::format_string<Args...> message, Args&&... args) {
  fail("safetensors", "{}: {}", printable(path.string()), printable(fmt::format(message, std::forward<Args>(args)...)));
}

inline std::optional<std::int64_t> bits_of(std::string_view dtype) {
  using Width = std::pair<std::string_view, std::int64_t>;
  static constexpr std::array<Width, 22> widths{
      {{"F64", 64},    {"F32", 32},    {"F16", 16},    {"BF16", 16},       {"I64", 64},        {"I32", 32},
       {"I16", 16},    {"I8", 8},      {"U64", 64},    {"U32", 32},        {"U16", 16},        {"U8", 8},
       {"BOOL", 8},    {"C64", 64},    {"F8_E4M3", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"F8_E5M2", 8},
       {"F8_E8M0", 8}, {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"F4", 4}}};
  for (const auto& [name, bits] : widths) {
    if (name == dtype) return bits;
  }
  return std::nullopt;
}

/// Absent where the size overflows, or is no whole number of bytes.
inline std::optional<std::int64_t> bytes_of(std::int64_t bits, std::span<const std::int64_t> shape) {
  bool empty = false;
  for (const std::int64_t size : shape) {
    if (size == 0) {
      empty = true;
      continue;
    }
    if (bits > std::numeric_limits<std::int64_t>::max() / size) return std::nullopt;
    bits *= size;
  }
  if (empty) return 0;
  return bits % 8 == 0 ? std::optional{bits / 8} : std::nullopt;
}

inline std::string shown(const nlohmann::json& value) { return excerpt(value.dump()); }

/// `what` is "header" or "index".
inline nlohmann::json parse_object(std::string_view text, const std::filesystem::path& path, std::string_view what) {
  auto json = parse_json("safetensors", fmt::format("{} ({})", path.string(), what), text,
                         {.max_depth = max_json_depth, .max_values = max_json_values});
  if (!json.is_object()) refuse(path, "the {} must be a JSON object, got {}", what, shown(json));
  return json;
}

inline std::vector<std::int64_t> parse_sizes(const nlohmann::json& tensor, const std::string& field,
                                             const std::string& name, const std::filesystem::path& path) {
  if (!tensor.contains(field)) refuse(path, "tensor '{}' has no {}", name, field);
  const auto& list = tensor[field];
  const auto is_size = [](const nlohmann::json& item) {
    return item.is_number_unsigned() && std::in_range<std::int64_t>(item.get<std::uint64_t>());
  };
  if (!list.is_array() || list.size() > max_dimensions || !std::ranges::all_of(list, is_size)) {
    refuse(path, "the {} of tensor '{}' must be a list of at most {} whole numbers from 0 up, got {}", field, name,
           max_dimensions, shown(list));
  }
  return list.get<std::vector<std::int64_t>>();
}

inline Entry parse_entry(const std::string& name, const nlohmann::json& tensor, const std::filesystem::path& path) {
  if (!tensor.is_object()) refuse(path, "tensor '{}' must be a JSON object, got {}", name, shown(tensor));
  if (!tensor.contains("dtype")) refuse(path, "tensor '{}' has no dtype", name);
  const auto& dtype = tensor["dtype"];
  const auto bits = dtype.is_string() ? bits_of(dtype.get<std::string>()) : std::nullopt;
  if (!bits) refuse(path, "tensor '{}' must have a dtype such as F32, F16 or BF16, got {}", name, shown(dtype));

  Entry entry{.name = name, .dtype = dtype.get<std::string>(), .shape = parse_sizes(tensor, "shape", name, path)};
  const auto offsets = parse_sizes(tensor, "data_offsets", name, path);
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    refuse(path, "the data_offsets of tensor '{}' must be [begin, end], got {}", name, offsets);
  }
  entry.offset = offsets[0];
  entry.bytes = offsets[1] - offsets[0];

  const auto needed = bytes_of(*bits, entry.shape);
  if (!needed) refuse(path, "tensor '{}' has the impossible shape {}", name, entry.shape);
  if (*needed != entry.bytes) {
    refuse(path, "tensor '{}' ({} {}) needs {} bytes, but its data_offsets span {}", name, entry.dtype, entry.shape,
           *needed, entry.bytes);
  }
  return entry;
}

inline Metadata parse_metadata(const nlohmann::json& json, const std::filesystem::path& path) {
  if (json.is_null()) return {};
  if (!json.is_object() || !std::ranges::all_of(json, [](const auto& item) { return item.is_string(); })) {
    refuse(path, "{} must map strings to strings, got {}", metadata_key, shown(json));
  }
  return json.get<Metadata>();
}

/// The tensors must cover the `data_bytes` that follow the header, with no gap and no overlap.
inline Header parse_header(std::string_view text, std::int64_t data_bytes, const std::filesystem::path& path) {
  const auto json = parse_object(text, path, "header");
  Header header;
  for (auto item = json.begin(); item != json.end(); ++item) {
    if (item.key() == metadata_key) {
      header.metadata = parse_metadata(*item, path);
    } else {
      header.entries.push_back(parse_entry(item.key(), *item, path));
    }
  }
  std::ranges::sort(header.entries, {}, [](const Entry& entry) { return std::pair{entry.offset, entry.bytes}; });

  std::int64_t end = 0;
  for (const Entry& entry : header.entries) {
    if (entry.offset != end) {
      refuse(path, "tensor '{}' {}: it must begin at byte {}, and begins at {}", entry.name,
             entry.offset < end ? "overlaps another" : "follows a gap", end, entry.offset);
    }
    end += entry.bytes;
  }
  if (end > data_bytes) {
    const auto lost =
        std::ranges::find_if(header.entries, [&](const Entry& e) { return e.offset + e.bytes > data_bytes; });
    refuse(path, "the file is cut off in tensor '{}': expected {} bytes of data, got {}", lost->name, end, data_bytes);
  }
  if (end < data_bytes)
    refuse(path, "the file goes on after its last tensor: expected {} bytes of data, got {}", end, data_bytes);
  return header;
}

inline std::string dump(const nlohmann::json& json, int indent, const std::filesystem::path& path) {
  std::string text;
  try {
    text = json.dump(indent);
  } catch (const nlohmann::json::type_error& error) {
    refuse(path, "names and metadata must be UTF-8: {}", error.what());
  }
  if (std::cmp_greater(text.size() + length_bytes, max_json_bytes)) {
    refuse(path, "names and metadata take {} bytes, and the limit is {}", text.size(), max_json_bytes);
  }
  return text;
}

/// All that precedes the data, padded so that the data is aligned.
inline std::string encode_header(const Header& header, const std::filesystem::path& path) {
  auto json = nlohmann::json::object();
  if (!header.metadata.empty()) json[std::string{metadata_key}] = header.metadata;
  for (const Entry& entry : header.entries) {
    json[entry.name] = {
        {"dtype", entry.dtype}, {"shape", entry.shape}, {"data_offsets", {entry.offset, entry.offset + entry.bytes}}};
  }
  std::string text = dump(json, -1, path);
  text.append((8 - (text.size() % 8)) % 8, ' ');
  const auto length = std::bit_cast<std::array<char, length_bytes>>(std::uint64_t{text.size()});
  return std::string{length.begin(), length.end()} + text;
}

}  // namespace torchtally::detail::safetensors
