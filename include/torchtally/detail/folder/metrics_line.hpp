#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>

#include "torchtally/core/record.hpp"
#include "torchtally/detail/support/json.hpp"

namespace torchtally::detail {

/// A record as one flat JSON object, keys in order, with no line end.
inline std::string to_json_line(const Record& record) {
  std::string line = fmt::format(R"({{"kind":"{}","step":{},"time":)", to_string(record.kind), record.step);
  append_json_number(line, record.time);
  for (const auto& [key, value] : record.logs) {
    const auto text = value.text();
    const auto number = value.number();
    if (!text && !number) continue;
    line += ',';
    append_json_string(line, key);
    line += ':';
    if (text) {
      append_json_string(line, *text);
    } else if (const auto whole = value.integer()) {
      line += std::to_string(*whole);
    } else if (number) {
      append_json_number(line, *number);
    }
  }
  return line += '}';
}

inline Value logged_value(const nlohmann::ordered_json& json) {
  if (json.is_number_float()) return Value{json.get<double>()};
  if (json.is_number_unsigned()) return Value{json.get<std::uint64_t>()};
  if (json.is_number()) return Value{json.get<std::int64_t>()};
  if (json.is_boolean()) return Value{json.get<bool>() ? 1 : 0};
  const std::string text = json.is_string() ? json.get<std::string>() : json.dump();
  const auto number = non_finite_named(text);
  return number ? Value{*number} : Value{text};
}

/// Takes one key of a line back into a record's logs.
inline void read_logged_value(Logs& logs, const std::string& key, const nlohmann::ordered_json& value) {
  if (key != "kind" && key != "step" && key != "time" && !key.empty() && !value.is_null()) {
    logs[key] = logged_value(value);
  }
}

}  // namespace torchtally::detail
