#pragma once

// What a thread is doing. On a system other than Linux, nothing is known.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/detail/support/os/files.hpp"
#include "torchtally/detail/support/os/libraries.hpp"

#ifdef __linux__
#include <dlfcn.h>
#include <link.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <unwind.h>
#endif

namespace torchtally::detail::platform {

/// Where one shared library's code lies.
struct CodeRange {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  [[nodiscard]] bool holds(std::uintptr_t address) const { return begin <= address && address < end; }
};

#ifdef __linux__

/// The kernel's number for the calling thread.
inline std::int64_t thread_number() {
  thread_local const std::int64_t number = ::syscall(SYS_gettid);
  return number;
}

/// Whether that thread of this process is waiting for something other than a core.
inline bool is_asleep(std::int64_t thread) {
  Descriptor file;
  std::array<char, 64> text{};
  std::span<std::byte> unfilled = std::as_writable_bytes(std::span{text});
  if (file.open("/proc/self/task/" + std::to_string(thread) + "/stat", Access::read) || file.read(0, unfilled))
    return false;
  // The state follows the thread's name, which is in parentheses and has 15 characters at most.
  const std::string_view line{text.data(), text.size()};
  const std::size_t name_end = line.rfind(')');
  return name_end != std::string_view::npos && line.substr(name_end).starts_with(") S");
}

/// Grows whenever a shared library is loaded or unloaded.
inline std::uint64_t library_changes() {
  std::uint64_t changes = 0;
  ::dl_iterate_phdr(
      [](::dl_phdr_info* library, std::size_t /*size*/, void* result) {
        *static_cast<std::uint64_t*>(result) = library->dlpi_adds + library->dlpi_subs;
        return 1;
      },
      &changes);
  return changes;
}

/// The code of each loaded library that defines this function.
inline std::vector<CodeRange> code_of_libraries_with(const char* function) {
  struct Segment {
    std::string library;
    CodeRange code;
  };
  std::vector<Segment> segments;
  ::dl_iterate_phdr(
      [](::dl_phdr_info* library, std::size_t /*size*/, void* result) {
        for (const auto& header : std::span{library->dlpi_phdr, library->dlpi_phnum}) {
          if (header.p_type != PT_LOAD || (header.p_flags & PF_X) == 0 || *library->dlpi_name == '\0') continue;
          const std::uintptr_t begin = library->dlpi_addr + header.p_vaddr;
          static_cast<std::vector<Segment>*>(result)->push_back({library->dlpi_name, {begin, begin + header.p_memsz}});
        }
        return 0;
      },
      &segments);

  // Not during the walk, which holds one of the loader's locks.
  std::vector<CodeRange> found;
  for (const Segment& segment : segments) {
    void* library = open_library(segment.library.c_str(), /*only_if_loaded=*/true);
    if (library == nullptr) continue;
    const auto address = reinterpret_cast<std::uintptr_t>(find_symbol(library, function));
    if (segment.code.holds(address)) found.push_back(segment.code);
    ::dlclose(library);
  }
  ::dlerror();  // Or the program's next call would get the error of a search of ours.
  return found;
}

/// Whether a function in this code is on the thread's stack.
inline bool is_called_from(std::span<const CodeRange> code) {
  struct Search {
    std::span<const CodeRange> code;
    bool found = false;
  };
  Search whole{code};
  ::_Unwind_Backtrace(
      [](::_Unwind_Context* frame, void* state) {
        Search& search = *static_cast<Search*>(state);
        const std::uintptr_t address = _Unwind_GetIP(frame);
        search.found = std::ranges::any_of(search.code, [&](const CodeRange& range) { return range.holds(address); });
        return search.found ? _URC_END_OF_STACK : _URC_NO_REASON;
      },
      &whole);
  return whole.found;
}

#else

inline std::int64_t thread_number() { return 0; }
inline bool is_asleep(std::int64_t /*thread*/) { return false; }
inline std::uint64_t library_changes() { return 0; }
inline std::vector<CodeRange> code_of_libraries_with(const char* /*function*/) { return {}; }
inline bool is_called_from(std::span<const CodeRange> /*code*/) { return false; }

#endif

}  // namespace torchtally::detail::platform
