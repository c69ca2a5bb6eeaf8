#pragma once

#if defined(__linux__) || defined(__APPLE__)
#include <dlfcn.h>
#endif

namespace torchtally::detail::platform {

/// Keeps dlclose() from unloading the shared library that holds this address.
inline void keep_loaded([[maybe_unused]] const void* address) {
#if defined(__linux__) || defined(__APPLE__)
  ::Dl_info place{};
  if (::dladdr(address, &place) == 0 || place.dli_fname == nullptr) return;
  // The handle is never closed. For the main program the call may fail, which does no harm.
  if (::dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) == nullptr) ::dlerror();
#endif
}

}  // namespace torchtally::detail::platform
