#pragma once

#include <exception>
#include <optional>
#include <string>

namespace torchtally {

/// Gives the allocator's message if `error` means that the host or a device had no memory. The result is empty for any
/// other error, and for a null pointer.
///
/// It knows std::bad_alloc, the errors of LibTorch's allocators, and the OutOfMemoryError of ModelLoadTimer::measure().
/// The Trainer throws an OutOfMemoryError by itself, so you need this only in your own loop, or while loading a model.
[[nodiscard]] std::optional<std::string> allocation_failure(const std::exception_ptr& error);

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/allocation_failure.ipp"
#endif
