#pragma once

// The small parts of torch.export's JSON, as torch/_export/serde/schema.py defines them.

#include <fmt/format.h>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/detail/exported/graph.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/json_text.hpp"
#include "torchtally/detail/support/stored_json.hpp"

namespace torchtally::detail::exported {

using Field = Stored<nlohmann::json>;

inline constexpr std::size_t most_json_bytes = std::size_t{512} << 20U;

/// Each graph inside another takes seven levels.
inline nlohmann::json parse_record(std::string_view source, std::string_view text) {
  return parse_json(component, source, text, {.max_depth = 256, .max_values = 40'000'000, .lenient = true});
}

/// A union is an object with one key.
inline std::pair<std::string, Field> alternative_of(const Field& field) {
  field.require(field.object().size() == 1, "an object with one key");
  return field.members().front();
}

inline std::int64_t integer_in(const Field& field) {
  const nlohmann::json& json = field.json();
  if (json.is_boolean()) return json.get<bool>() ? 1 : 0;
  const bool is_too_large = json.is_number_unsigned() &&
                            std::cmp_greater(json.get<std::uint64_t>(), std::numeric_limits<std::int64_t>::max());
  field.require(json.is_number_integer() && !is_too_large, "a whole number of 64 bits");
  return json.get<std::int64_t>();
}

inline double real_in(const Field& field) {
  const auto named = field.json().is_string() ? non_finite_named(field.as<std::string>()) : std::nullopt;
  return named ? *named : field.as<double>();
}

template <class Code>
Code code_in(const Field& field) {
  const auto number = field.as<std::int64_t>();
  field.require(std::in_range<std::uint8_t>(number), "a number below 256");
  return static_cast<Code>(number);
}

inline DeviceName device_in(const Field& field) {
  const auto type = field["type"].as<std::string>();
  const Field index = field["index"];
  return {index.is_present() ? fmt::format("{}:{}", type, index.as<std::int64_t>()) : type};
}

/// "cuda" for "cuda:0".
inline std::string_view type_of(const DeviceName& device) {
  return std::string_view{device.text}.substr(0, device.text.find(':'));
}

}  // namespace torchtally::detail::exported
