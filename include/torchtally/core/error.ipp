#pragma once

#include <fmt/format.h>

#include <cstddef>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/inline.hpp"

namespace torchtally {

TORCHTALLY_INLINE OutOfMemoryError::OutOfMemoryError(const std::string& message, std::int64_t at_step,
                                                     std::optional<double> cpu_gib,
                                                     std::optional<double> gpu_allocated_gib,
                                                     std::optional<double> gpu_reserved_gib)
    : std::runtime_error(message),
      step(at_step),
      cpu_memory_gib(cpu_gib),
      gpu_memory_allocated_gib(gpu_allocated_gib),
      gpu_memory_reserved_gib(gpu_reserved_gib) {}

TORCHTALLY_INLINE std::string printable(std::string_view text) {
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

}  // namespace torchtally
