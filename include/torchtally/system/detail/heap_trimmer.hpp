#pragma once

#include <atomic>

namespace torchtally::detail {

/// Hands the tensor heap's free pages back to the system. Null until use_tensor_heap() sets it.
inline std::atomic<void (*)()> tensor_heap_trimmer = nullptr;

}  // namespace torchtally::detail
