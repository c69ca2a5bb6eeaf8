#pragma once

#include <exception>
#include <optional>
#include <string>

namespace torchtally {

/// What the allocator said, if `error` means that the host or a device had no memory; empty for any other error, and
/// for none. It knows std::bad_alloc and the errors of LibTorch's allocators, of which the CPU's has no type of its
/// own. It also knows the OutOfMemoryError that ModelLoadTimer::measure() makes of these. The Trainer makes one by
/// itself, so this is for your own loop, or for loading a model.
[[nodiscard]] std::optional<std::string> allocation_failure(const std::exception_ptr& error);

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/allocation_failure.ipp"
#endif
