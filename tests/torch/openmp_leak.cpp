/// On some CPUs, LLVM's OpenMP loses a block of its own while it maps the cores. Only its allocator is excused, so a
/// leak of ours inside a parallel region is still reported.
// NOLINTNEXTLINE(bugprone-reserved-identifier,misc-use-internal-linkage): the leak sanitizer looks for this name.
extern "C" const char* __lsan_default_suppressions() { return "leak:___kmp_allocate_align\n"; }
