#pragma once

#include <fmt/format.h>

#include <exception>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <typeinfo>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/support/type_name.hpp"
#include "torchtally/detail/support/units.hpp"
#include "torchtally/system/detail/memory_limit.hpp"
#include "torchtally/system/detail/process_memory.hpp"

namespace torchtally::detail {

/// As tt::allocation_failure(), but it knows LibTorch's errors by their names. So it is the same function in every
/// file, and works in a program that includes nothing of our torch layer.
inline std::optional<std::string> allocator_message(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return error.what();
  const std::string type = type_name(typeid(error));
  if (!type.starts_with("c10::")) return std::nullopt;
  const std::string_view text = error.what();
  std::string message{text.substr(0, text.find('\n'))};  // A backtrace follows the first line.
  if (type == "c10::OutOfMemoryError" || message.find("DefaultCPUAllocator: ") != std::string::npos) return message;
  return std::nullopt;
}

/// Call it while handling `error`. For want of memory, it throws an OutOfMemoryError with `error` nested inside.
inline void throw_if_load_lacked_memory(const std::exception& error) {
  const std::optional<std::string> cause = allocator_message(error);
  if (!cause) return;
  std::string figures;
  std::optional<double> resident;
  if (const auto memory = read_resident_memory()) {
    resident = to_gib(memory->current_bytes);
    figures = resident_memory_clause(*memory);
  }
  figures += memory_limit_clause();
  const std::string message = fmt::format("[ModelLoadTimer] out of memory while loading{}: {}", figures, *cause);
  std::throw_with_nested(OutOfMemoryError{message, 0, resident, std::nullopt, std::nullopt});
}

}  // namespace torchtally::detail
