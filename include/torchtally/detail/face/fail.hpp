#pragma once

#include <fmt/format.h>

#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/core/error.hpp"

namespace torchtally::detail {

/// Throws an Error whose message opens with the component's name in brackets.
template <class Error = InputError, class... Args>
[[noreturn]] void fail(std::string_view component, fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format("[{}] {}", component, fmt::format(message, std::forward<Args>(args)...)));
}

inline std::string message_of(const std::exception_ptr& error) {
  if (!error) return "unknown error";
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& caught) {
    return caught.what();
  } catch (...) {
    return "an exception that is not a std::exception";
  }
}

/// Users' text for a terminal: control characters are spelt out, so that none can act as an escape code.
inline std::string printable(std::string_view text) {
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const auto next = i + 1 < text.size() ? static_cast<unsigned char>(text[i + 1]) : 0U;
    if (byte < 0x20 || byte == 0x7F) {
      result += fmt::format("\\x{:02x}", byte);
    } else if (byte == 0xC2 && next >= 0x80 && next < 0xA0) {  // The C1 controls, in UTF-8.
      result += fmt::format("\\x{:02x}", next);
      ++i;
    } else {
      result += text[i];
    }
  }
  return result;
}

}  // namespace torchtally::detail
