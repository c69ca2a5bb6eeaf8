#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <exception>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace torchtally {

/// An argument, or the content of a file, is wrong. Trying again will not help.
class InputError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// The system refused a read or a write.
class IoError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The host or the device ran out of memory. The figures are the last known, and absent where there are none.
class OutOfMemoryError : public std::runtime_error {
 public:
  OutOfMemoryError(const std::string& message, std::int64_t at_step, std::optional<double> cpu_gib,
                   std::optional<double> gpu_allocated_gib, std::optional<double> gpu_reserved_gib)
      : std::runtime_error(message),
        step(at_step),
        cpu_memory_gib(cpu_gib),
        gpu_memory_allocated_gib(gpu_allocated_gib),
        gpu_memory_reserved_gib(gpu_reserved_gib) {}

  std::int64_t step;
  std::optional<double> cpu_memory_gib;
  std::optional<double> gpu_memory_allocated_gib;
  std::optional<double> gpu_memory_reserved_gib;
};

/// Another process of the group died, or no longer answers.
class PeerLostError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace torchtally
