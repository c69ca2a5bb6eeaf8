#pragma once

// JSON that loses nothing: neither non-finite numbers, nor the aggregates of a window that is still open.

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/json.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/figures/logs_access.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/stored_json.hpp"
#include "torchtally/detail/support/text_encoding.hpp"

namespace torchtally::detail {

/// nlohmann_json would write a non-finite number as null.
inline constexpr const char* non_finite_tag = "$non_finite";

template <class Change>
void change_leaves(nlohmann::json& json, const Change& change, int depth = 0) {  // NOLINT(misc-no-recursion)
  if (depth > deepest_state)
    fail("Run", "a saved state may nest {} levels deep, and this one is deeper", deepest_state);
  if (change(json) || !json.is_structured()) return;
  for (nlohmann::json& child : json) change_leaves(child, change, depth + 1);
}

inline bool wrap_non_finite(nlohmann::json& json) {
  if (!json.is_number_float() || is_finite(json.get<double>())) return false;
  json = {{non_finite_tag, non_finite_name(json.get<double>())}};
  return true;
}

inline bool unwrap_non_finite(nlohmann::json& json) {
  if (!json.is_object() || json.size() != 1 || !json.contains(non_finite_tag)) return false;
  if (const auto number = non_finite_named(json.front().get<std::string>())) json = *number;
  return true;
}

/// Nor does JSON have bytes, or texts that are not UTF-8.
inline constexpr const char* binary_tag = "$binary";
inline constexpr const char* raw_text_tag = "$raw_text";

/// Makes a state of the user's fit to be written as text and read back the same, or throws an InputError.
inline void wrap_state(nlohmann::json& state) {
  change_leaves(state, [](nlohmann::json& json) {
    if (json.is_binary()) {
      const nlohmann::json::binary_t bytes = json.get_binary();
      json = {{binary_tag, {{"bytes", std::vector<std::uint8_t>{bytes.begin(), bytes.end()}}}}};
      if (bytes.has_subtype()) json[binary_tag]["subtype"] = bytes.subtype();
      return true;
    }
    if (const auto* text = json.get_ptr<const std::string*>(); text != nullptr && !is_utf8(*text)) {
      json = {{raw_text_tag, std::vector<std::uint8_t>{text->begin(), text->end()}}};
      return true;
    }
    for (auto member = json.begin(); json.is_object() && member != json.end(); ++member) {
      if (is_utf8(member.key())) continue;
      fail("Run", "the keys of a saved state must be UTF-8, and '{}' is not", printable(member.key()));
    }
    return wrap_non_finite(json);
  });
}

inline void unwrap_state(nlohmann::json& state) {
  change_leaves(state, [](nlohmann::json& json) {
    if (!json.is_object() || json.size() != 1) return false;
    if (json.contains(raw_text_tag)) {
      const auto bytes = json.front().get<std::vector<std::uint8_t>>();
      json = std::string{bytes.begin(), bytes.end()};
      return true;
    }
    if (!json.contains(binary_tag)) return unwrap_non_finite(json);
    nlohmann::json::binary_t bytes{json.front().at("bytes").get<std::vector<std::uint8_t>>()};
    if (json.front().contains("subtype")) bytes.set_subtype(json.front().at("subtype").get<std::uint64_t>());
    json = std::move(bytes);
    return true;
  });
}

inline nlohmann::json logs_to_json(const Logs& logs) {
  nlohmann::json entries = nlohmann::json::array();
  for (const auto& [key, value] : logs) {
    nlohmann::json& entry = entries.emplace_back(nlohmann::json{{"key", key}});
    if (const Aggregate* open = LogsAccess::open_aggregate(value)) {
      entry["aggregate"] = {static_cast<int>(open->kind()), open->total(), open->weight()};
    } else if (value.text() || value.integer()) {
      entry["value"] = value;
    } else {
      entry["value"] = value.number().value_or(0);
    }
  }
  return entries;
}

inline Value value_from_json(const nlohmann::json& entry) {
  if (entry.contains("aggregate")) {
    const nlohmann::json& open = entry.at("aggregate");
    const std::int64_t kind = count_from_json(open.at(0));
    if (kind > static_cast<int>(Aggregate::Kind::rate)) fail("Run", "unknown kind of aggregate {}", kind);
    return Value{Aggregate{static_cast<Aggregate::Kind>(kind), open.at(1).get<double>(), open.at(2).get<double>()}};
  }
  const nlohmann::json& value = entry.at("value");
  if (value.is_string()) return Value{value.get<std::string>()};
  return value.is_number_integer() ? Value{value.get<std::int64_t>()} : Value{value.get<double>()};
}

inline Logs logs_from_json(const nlohmann::json& entries) {
  Logs logs;
  for (const nlohmann::json& entry : entries) logs[entry.at("key").get<std::string>()] = value_from_json(entry);
  return logs;
}

}  // namespace torchtally::detail
