#pragma once

// Functions that are looked up at run time. On a system other than Linux none is found.

#include <initializer_list>
#include <optional>

#include "torchtally/detail/support/os/standard_descriptors.hpp"

#ifdef __linux__
#include <dlfcn.h>
#endif

namespace torchtally::detail::platform {

#ifdef __linux__

inline void* open_library(const char* name, bool only_if_loaded) {
  plug_standard_descriptors();  // A driver keeps its devices open.
  return ::dlopen(name, RTLD_LAZY | RTLD_LOCAL | (only_if_loaded ? RTLD_NOLOAD : 0));
}

/// A null library stands for all that the program was linked with.
inline void* find_symbol(void* library, const char* name) { return ::dlsym(library, name); }

/// Keeps dlclose() from unloading the shared library that holds this address.
inline void keep_loaded(const void* address) {
  ::Dl_info place{};
  if (::dladdr(address, &place) == 0 || place.dli_fname == nullptr) return;
  // The handle is never closed. For the main program there may be none, which does no harm.
  open_library(place.dli_fname, /*only_if_loaded=*/true);
}

#else

inline void* open_library(const char* /*name*/, bool /*only_if_loaded*/) { return nullptr; }
inline void* find_symbol(void* /*library*/, const char* /*name*/) { return nullptr; }
inline void keep_loaded(const void* /*address*/) {}

#endif

/// A function of the program or of a library that it was linked with, or null.
template <class Signature>
Signature* find_loaded(const char* name) {
  return reinterpret_cast<Signature*>(find_symbol(nullptr, name));
}

/// A vendor's library, loaded at run time. It is never unloaded, because drivers leave threads running.
class SharedLibrary {
 public:
  /// The first of these that exists. One that the process already uses wins, so that two versions never meet.
  static std::optional<SharedLibrary> open(std::initializer_list<const char*> names) {
    for (const bool only_if_loaded : {true, false}) {
      for (const char* name : names) {
        if (void* handle = open_library(name, only_if_loaded)) return SharedLibrary{handle};
      }
    }
    return std::nullopt;
  }

  /// Null if the library has no such function.
  template <class Signature>
  [[nodiscard]] Signature* find(const char* name) const {
    return reinterpret_cast<Signature*>(find_symbol(handle_, name));
  }

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}

  void* handle_;
};

}  // namespace torchtally::detail::platform
