#pragma once

#include <fmt/format.h>

#include <concepts>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <type_traits>

#include "torchtally/config/detail/document.hpp"
#include "torchtally/detail/support/words.hpp"

// From one value of a configuration to a C++ type.
namespace torchtally::detail {

inline std::optional<std::string> text_from(const ConfigTree& value) {
  if (value.is_structured()) return std::nullopt;
  if (value.is_null()) return "";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

/// Empty where the value is not a T.
template <class T>
std::optional<T> config_value(const ConfigTree& value) {
  if constexpr (std::same_as<T, bool>) {
    if (const auto whole = whole_from<int>(value)) return flag_in(std::to_string(*whole));
    return flag_in(text_from(value).value_or(""));
  } else if constexpr (std::integral<T>) {
    return whole_from<T>(value);
  } else if constexpr (std::floating_point<T>) {
    const auto real = real_from(value);
    return real ? std::optional{static_cast<T>(*real)} : std::nullopt;
  } else {
    static_assert(std::same_as<T, std::string> || std::same_as<T, std::filesystem::path>,
                  "Config reads a bool, a number, a std::string, a std::filesystem::path, or a std::optional, "
                  "std::vector or std::map of them. For an enum, use read_choice.");
    const auto text = text_from(value);
    // The system would cut a name off at a zero.
    return text && text->find('\0') == std::string::npos ? std::optional<T>{text} : std::nullopt;
  }
}

/// What config_value<T> wanted in place of `value`.
template <class T>
std::string expected_instead_of(const ConfigTree& value) {
  if constexpr (std::same_as<T, bool>) {
    return "true or false";
  } else if constexpr (std::integral<T>) {
    const auto real = real_from(value);
    if (!real || *real != std::trunc(*real)) return "a whole number";
    return fmt::format("a whole number from {} to {}", std::numeric_limits<T>::min(), std::numeric_limits<T>::max());
  } else if constexpr (std::floating_point<T>) {
    return "a number";
  } else {
    return std::same_as<T, std::string> ? "text" : "a path";
  }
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
  const char* const home = std::getenv("HOME");  // NOLINT(concurrency-mt-unsafe): the library never sets a variable.
  if (*path.begin() == "~" && home != nullptr) return home + path.string().substr(1);
  return folder / path;
}

}  // namespace torchtally::detail
