#pragma once

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"

namespace torchtally::detail {

TORCHTALLY_INLINE std::string with_component(std::string_view component, const std::string& message) {
  return fmt::format("[{}] {}", component, message);
}

TORCHTALLY_INLINE std::string message_of(const std::exception_ptr& error) {
  if (!error) return "unknown error";
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& caught) {
    return caught.what();
  } catch (...) {
    return "an exception that is not a std::exception";
  }
}

}  // namespace torchtally::detail
