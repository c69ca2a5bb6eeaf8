#pragma once

namespace torchtally {

/// Makes malloc keep the memory that is freed, for the whole process. This cannot be undone. By default glibc returns
/// large blocks to the kernel, so that training on a CPU pays a page fault for every 4 KiB of them, in every step.
/// After this call, the resident set stays at its peak. CpuMemory returns the free pages once, as its run begins.
///
/// Gives false where the C library has no such setting. A malloc that replaces glibc's is not affected.
bool keep_freed_memory();

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/system/heap.ipp"
#endif
