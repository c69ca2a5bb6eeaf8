#pragma once

#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/support/os/process.hpp"
#include "torchtally/system/heap.hpp"

namespace torchtally {

TORCHTALLY_INLINE bool keep_freed_memory() { return detail::platform::stop_returning_memory(); }

}  // namespace torchtally
