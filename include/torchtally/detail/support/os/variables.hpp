#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace torchtally::detail {

/// Empty where the variable is not set.
inline std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// Sets a variable for as long as this object lives.
class TemporaryVariable {
 public:
  TemporaryVariable(const char* name, const char* value) : name_(name) {
    if (const char* earlier = std::getenv(name)) earlier_ = earlier;
    ::setenv(name, value, /*overwrite=*/1);
  }
  TemporaryVariable(const TemporaryVariable&) = delete;
  TemporaryVariable& operator=(const TemporaryVariable&) = delete;
  ~TemporaryVariable() { earlier_ ? ::setenv(name_, earlier_->c_str(), /*overwrite=*/1) : ::unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> earlier_;
};

}  // namespace torchtally::detail
