#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace torchtally {

/// An argument, or the content of a file, is wrong. Trying again will not help.
class InputError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// The system refused a read or a write. The message names the file and the system's reason.
class IoError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The host or the device ran out of memory. Each figure is the last one known, and is absent if none was measured.
class OutOfMemoryError : public std::runtime_error {
 public:
  /// Takes the message of what(), and then the four fields in their order.
  OutOfMemoryError(const std::string& message, std::int64_t at_step, std::optional<double> cpu_gib,
                   std::optional<double> gpu_allocated_gib, std::optional<double> gpu_reserved_gib);

  std::int64_t step;  ///< The step that failed, counted from 1. It is 0 outside training, as while a model is loaded.
  std::optional<double> cpu_memory_gib;            ///< The resident memory of the process.
  std::optional<double> gpu_memory_allocated_gib;  ///< What tensors held on the GPU.
  std::optional<double> gpu_memory_reserved_gib;   ///< What the GPU's allocator had reserved for tensors.
};

/// Another process of the group has failed, or did not answer in time.
class PeerLostError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Makes a file name or other text from a user safe to print on a terminal. Each control character, a line end too,
/// becomes an escape such as `\x1b`. All other bytes stay as they are.
std::string printable(std::string_view text);

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/error.ipp"
#endif
