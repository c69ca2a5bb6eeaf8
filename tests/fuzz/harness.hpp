#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>

#include "support/files.hpp"
#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"

// A target gives its input to a parser, and returns whether that took it. Any exception but an InputError is a finding.
namespace fuzz {

namespace fs = std::filesystem;
namespace tt = torchtally;
namespace detail = torchtally::detail;

inline void require(bool holds, std::string_view shown = "",
                    std::source_location at = std::source_location::current()) {
  if (holds) return;
  fmt::print(stderr, "{}:{}: does not hold: {}\n", at.file_name(), at.line(), detail::printable(shown));
  std::abort();
}

/// Nothing if `read` refuses, which it must do with a message that names its component and is safe for a terminal.
template <class Read>
auto unless_refused(const Read& read) -> std::optional<decltype(read())> {
  try {
    return read();
  } catch (const tt::InputError& error) {
    const std::string_view message = error.what();
    require(message.starts_with('[') && detail::printable(message) == message, message);
    return std::nullopt;
  }
}

inline const fs::path& scratch_folder() {
  static const support::TempDir dir;
  return dir.path();
}

inline const fs::path& empty_folder() {
  for (const auto& entry : fs::directory_iterator{scratch_folder()}) fs::remove_all(entry.path());
  return scratch_folder();
}

/// For a target that takes two things, with a form feed between them.
inline std::pair<std::string_view, std::string_view> halves(std::string_view input) {
  const std::size_t cut = std::min(input.find('\f'), input.size());
  return {input.substr(0, cut), input.substr(std::min(cut + 1, input.size()))};
}

}  // namespace fuzz
