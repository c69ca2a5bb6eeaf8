#pragma once

// Which parts of a file are in the kernel's page cache. On a system other than Linux that is unknown.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "torchtally/detail/support/os/standard_descriptors.hpp"

#ifdef __linux__
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace torchtally::detail::platform {

/// The pages of a file at one moment.
struct CachedPages {
  std::int64_t page_bytes = 0;
  /// A byte for each page, whose lowest bit is set if the page was cached.
  std::vector<unsigned char> flags{};

  /// How many bytes of this part of the file were cached.
  [[nodiscard]] std::int64_t among(std::int64_t offset, std::int64_t bytes) const {
    const std::int64_t end = std::min(offset + bytes, std::ssize(flags) * page_bytes);
    std::int64_t cached = 0;
    while (offset < end) {
      const std::int64_t page = offset / page_bytes;
      const std::int64_t next = std::min(end, (page + 1) * page_bytes);
      if ((flags[static_cast<std::size_t>(page)] & 1U) != 0) cached += next - offset;
      offset = next;
    }
    return cached;
  }
};

#ifdef __linux__

/// Maps a little at a time, as the address space may be limited. It reads nothing of the file.
inline bool read_page_flags(int file, std::int64_t offset, std::size_t page_bytes, std::span<unsigned char> flags) {
  constexpr std::size_t pages_at_a_time = 4096;
  while (!flags.empty()) {
    const std::size_t pages = std::min(flags.size(), pages_at_a_time);
    const std::size_t bytes = pages * page_bytes;
    void* const mapping = ::mmap(nullptr, bytes, PROT_NONE, MAP_SHARED, file, offset);
    if (mapping == MAP_FAILED) return false;
    const bool answered = ::mincore(mapping, bytes, flags.data()) == 0;
    ::munmap(mapping, bytes);
    if (!answered) return false;
    flags = flags.subspan(pages);
    offset += static_cast<std::int64_t>(bytes);
  }
  return true;
}

/// For a regular file of `size` bytes. Absent where the kernel does not tell.
inline std::optional<CachedPages> cached_pages(const std::filesystem::path& path, std::int64_t size) {
  const std::int64_t page_bytes = ::sysconf(_SC_PAGESIZE);
  const std::int64_t count = (size + page_bytes - 1) / page_bytes;
  CachedPages pages{page_bytes, std::vector<unsigned char>(static_cast<std::size_t>(count))};
  plug_standard_descriptors();
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return std::nullopt;
  // Sandboxes call every page cached, and so does Linux for a file that the process neither owns nor may write. A page
  // far beyond the end of the file gives that away.
  constexpr std::int64_t far = std::int64_t{1} << 30U;
  unsigned char beyond = 1;
  const auto step = static_cast<std::size_t>(page_bytes);
  const bool is_truthful = read_page_flags(file, (count * page_bytes) + far, step, {&beyond, 1}) && (beyond & 1U) == 0;
  const bool is_known = is_truthful && read_page_flags(file, 0, step, pages.flags);
  ::close(file);
  if (!is_known) return std::nullopt;
  return pages;
}

#else

inline std::optional<CachedPages> cached_pages(const std::filesystem::path& /*path*/, std::int64_t /*size*/) {
  return std::nullopt;
}

#endif

}  // namespace torchtally::detail::platform
