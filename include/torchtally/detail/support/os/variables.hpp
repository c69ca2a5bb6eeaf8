#pragma once

#include <cstdlib>
#include <string>

namespace torchtally::detail {

/// True also for a variable that is set to an empty text.
inline bool has_environment_variable(const char* name) { return std::getenv(name) != nullptr; }

/// Empty where the variable is not set.
inline std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace torchtally::detail
