#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/core/error.hpp"

namespace finetune {

using torchtally::printable;

/// Throws an InputError whose message opens with the component's name in brackets, as the library's do.
template <class... Args>
[[noreturn]] void fail(std::string_view component, fmt::format_string<Args...> message, Args&&... args) {
  throw torchtally::InputError{fmt::format("[{}] {}", component, fmt::format(message, std::forward<Args>(args)...))};
}

/// The user's text for a message: at most 80 bytes of it, cut between characters, and safe to print.
inline std::string excerpt(std::string_view text) {
  std::size_t size = 80;
  if (text.size() <= size) return printable(text);
  while (size > 0 && (static_cast<unsigned char>(text[size]) & 0xC0U) == 0x80) --size;
  return printable(text.substr(0, size)) + "...";
}

inline std::string_view without_blanks(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n\f\v";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

inline std::string in_lower_case(std::string_view text) {
  std::string result{text};
  for (char& c : result) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return result;
}

}  // namespace finetune
