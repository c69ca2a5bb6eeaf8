#pragma once

#include "torchtally/detail/support/os/platform.hpp"

namespace torchtally {

/// Makes malloc keep what is freed, for the whole process and for good. By default glibc returns large blocks to the
/// kernel, so that training on a CPU pays a page fault for every 4 KiB of them, in every step. The resident set then
/// stays at its peak. False where the C library has no such setting; a malloc that replaces glibc's is not affected.
inline bool keep_freed_memory() { return detail::platform::stop_returning_memory(); }

}  // namespace torchtally
