#pragma once

#include <fmt/format.h>

#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/any_number.hpp"

namespace torchtally::detail {

using torchtally::printable;

std::string with_component(std::string_view component, const std::string& message);

/// Throws an Error whose message opens with the component's name in brackets.
template <class Error = InputError, class... Args>
[[noreturn]] void fail(std::string_view component, fmt::format_string<Formatted<Args>...> message, Args&&... args) {
  throw Error(
      with_component(component, fmt::format(message, static_cast<Formatted<Args>>(std::forward<Args>(args))...)));
}

std::string message_of(const std::exception_ptr& error);

}  // namespace torchtally::detail

#ifndef TORCHTALLY_COMPILED
#include "torchtally/detail/face/fail.ipp"
#endif
