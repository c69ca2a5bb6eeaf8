#pragma once

#include <filesystem>
#include <type_traits>
#include <utility>

#include "torchtally/core/json.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/support/arguments.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/scheduler_options.hpp"

namespace torchtally {
namespace detail {

template <class Field>
nlohmann::json argument_to_json(const Field& field) {
  if constexpr (std::is_enum_v<Field>) {
    return to_string(field);
  } else if constexpr (std::is_same_v<Field, std::filesystem::path>) {
    return field.string();
  } else if constexpr (std::is_same_v<Field, ResumeFrom>) {
    if (!field) return nullptr;
    return field.path.empty() ? nlohmann::json(true) : nlohmann::json(field.path.string());
  } else if constexpr (std::is_same_v<Field, SchedulerOptions>) {
    nlohmann::json given;
    for_each_scheduler_option(field, [&](const char* name, const auto& option) {
      if (option) given[name] = *option;
    });
    return given;
  } else if constexpr (std::is_same_v<Field, double>) {
    return number_to_json(field);
  } else if constexpr (requires { field.has_value(); }) {
    return field ? argument_to_json(*field) : nlohmann::json();
  } else {
    return field;
  }
}

}  // namespace detail

TORCHTALLY_INLINE void to_json(nlohmann::json& json, const Value& value) {
  if (const auto text = value.text()) {
    json = *text;
  } else if (const auto whole = value.integer()) {
    json = *whole;
  } else if (const auto number = value.number()) {
    json = detail::number_to_json(*number);
  }
}

TORCHTALLY_INLINE void to_json(nlohmann::json& json, const Logs& logs) {
  json = nlohmann::json::object();
  for (const auto& [key, value] : logs) to_json(json[key], value);
}

TORCHTALLY_INLINE void to_json(nlohmann::json& json, const Record& record) {
  to_json(json, record.logs);
  json["kind"] = to_string(record.kind);
  json["step"] = record.step;
  json["time"] = record.time;
}

TORCHTALLY_INLINE void to_json(nlohmann::json& json, const TrainingArguments& args) {
  json = nlohmann::json::object();
  detail::for_each_argument(args, [&](const char* name, const auto& field) {
    if (nlohmann::json value = detail::argument_to_json(field); !value.is_null()) json[name] = std::move(value);
  });
}

}  // namespace torchtally
