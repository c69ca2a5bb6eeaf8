#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "torchtally/core/json.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/text_encoding.hpp"

namespace torchtally::detail {

/// Bytes that are not UTF-8 become U+FFFD, just as in metrics.jsonl.
inline std::string valid_utf8(std::string_view text) {
  return is_utf8(text) ? std::string{text} : nlohmann::json::parse(dump(text)).get<std::string>();
}

/// A string without its quotes, and anything else as JSON.
inline std::string plain_text(const nlohmann::json& value) {
  return value.is_string() ? valid_utf8(value.get_ref<const std::string&>()) : dump(value);
}

/// Adds an object's leaves to `flat`, under their paths joined by dots. A name that is taken gets `fallback` before it.
inline void flatten_into(nlohmann::json& flat, const nlohmann::json& object, const std::string& fallback = "",
                         const std::string& path = "") {
  for (const auto& [key, value] : object.items()) {
    const std::string name = path + valid_utf8(key);
    if (value.is_object() && !value.empty()) {
      flatten_into(flat, value, fallback, name + ".");
    } else if (!value.is_null()) {
      flat[flat.contains(name) ? fallback + name : name] = value;
    }
  }
}

}  // namespace torchtally::detail
