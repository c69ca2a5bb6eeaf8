#pragma once

#include <string>

#include "support/paths.hpp"
#include "torchtally/detail/support/os/libraries.hpp"

namespace support {

inline std::string stand_in_path(const std::string& name) { return build_dir() / "tests/stand_ins" / (name + ".so"); }

/// From here on, this process gets the stand-in when it asks for the real library.
inline torchtally::detail::platform::SharedLibrary load_stand_in(const std::string& name) {
  return torchtally::detail::platform::SharedLibrary::open({stand_in_path(name).c_str()}).value();
}

}  // namespace support
