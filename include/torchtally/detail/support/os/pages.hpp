#pragma once

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

namespace torchtally::detail::platform {

/// How often this thread has touched a page that the kernel then had to supply from memory. Where the system does not
/// count by thread, it is how often the process has.
inline std::int64_t page_faults() {
#ifdef RUSAGE_THREAD
  constexpr auto whose = RUSAGE_THREAD;
#else
  constexpr auto whose = RUSAGE_SELF;
#endif
  ::rusage usage{};
  return ::getrusage(whose, &usage) == 0 ? usage.ru_minflt : 0;
}

/// Memory that the kernel supplies as it is touched, in huge pages if it can. Null if it refuses.
inline void* map_huge_pages(std::size_t bytes) {
  void* const start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
#ifdef MADV_HUGEPAGE
  ::madvise(start, bytes, MADV_HUGEPAGE);
#endif
  return start;
}

inline void unmap_pages(void* start, std::size_t bytes) { ::munmap(start, bytes); }

/// Hands the whole pages within these mapped bytes back to the system. They can be used again, but lose their content.
inline void discard_pages(void* start, std::size_t bytes) {
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  if (std::align(page, page, start, bytes) != nullptr) ::madvise(start, bytes / page * page, MADV_DONTNEED);
}

/// Memory that has never been touched, whatever malloc keeps in store. It goes back to the kernel at the end.
class FreshPages {
 public:
  explicit FreshPages(std::size_t bytes)
      : bytes_(bytes), data_(::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (data_ == MAP_FAILED) throw std::bad_alloc{};
  }
  FreshPages(const FreshPages&) = delete;
  FreshPages& operator=(const FreshPages&) = delete;
  ~FreshPages() { ::munmap(data_, bytes_); }

  [[nodiscard]] void* data() const { return data_; }

 private:
  std::size_t bytes_;
  void* data_;
};

}  // namespace torchtally::detail::platform
