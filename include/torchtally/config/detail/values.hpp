#pragma once

#include <fmt/format.h>

#include <cmath>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "torchtally/config/detail/document.hpp"
#include "torchtally/detail/support/json_text.hpp"
#include "torchtally/detail/support/os/variables.hpp"
#include "torchtally/detail/support/words.hpp"

// From one value of a configuration to a C++ type.
namespace torchtally::detail {

inline std::optional<std::string> text_from(const ConfigTree& value) {
  if (value.is_structured()) return std::nullopt;
  if (value.is_null()) return "";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

inline std::optional<bool> flag_from(const ConfigTree& value) {
  if (const auto whole = whole_from<int>(value)) return flag_in(std::to_string(*whole));
  return flag_in(text_from(value).value_or(""));
}

/// What a message asks for in place of `value`. The range is named only where the value is whole but outside it.
inline std::string expected_whole(const ConfigTree& value, std::int64_t least, std::uint64_t most) {
  const auto real = real_from(value);
  if (!real || *real != std::trunc(*real)) return "a whole number";
  return fmt::format("a whole number from {} to {}", least, most);
}

/// The sort of a value, for where its content may be a secret.
inline std::string sort_of(const ConfigTree& value) {
  if (value.is_object()) return "a section";
  if (value.is_array()) return "a list";
  if (value.is_string()) return "text";
  if (value.is_number()) return "a number";
  return value.is_null() ? "no value" : value.dump();
}

/// A value for a message. Text is shown only if it is one word: more may be the next key's password, or a URL with one.
inline std::string shown_value(const ConfigTree& value) {
  if (!value.is_string()) return value.is_number() ? value.dump() : sort_of(value);
  const auto& text = value.get_ref<const std::string&>();
  const auto end = text.find_first_of(":=@");
  return fmt::format("\"{}\"", excerpt(end == std::string::npos ? text : text.substr(0, end + 1) + "..."));
}

/// Resolves a leading ~, and makes a relative path relative to `folder`.
inline std::filesystem::path resolved_path(const std::filesystem::path& path, const std::filesystem::path& folder) {
  if (path.empty()) return path;
  const std::string home = *path.begin() == "~" ? environment_variable("HOME") : "";
  if (!home.empty()) return home + path.string().substr(1);
  return folder / path;
}

}  // namespace torchtally::detail
