#pragma once

#include <sys/resource.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

#include "torchtally/detail/support/kernel_text.hpp"
#include "torchtally/detail/support/os/kernel_files.hpp"

namespace support {

/// A size from /proc/self/status, such as "VmSize", in bytes.
inline std::int64_t process_size(const char* key) {
  const auto status = torchtally::detail::platform::read_kernel_file("/proc/self/status");
  return torchtally::detail::kernel_text::kilobyte_field(status.value(), key).value();
}

/// `ulimit -v` for RLIMIT_AS, or `ulimit -d` for RLIMIT_DATA, as long as this object lives.
class ResourceLimit {
 public:
  /// Leaves `room` bytes beyond what the process has now.
  ResourceLimit(int resource, std::int64_t room)
      : bytes(process_size(resource == RLIMIT_AS ? "VmSize" : "VmData") + room), resource_(resource) {
    ::getrlimit(resource, &before_);
    const ::rlimit lower{.rlim_cur = static_cast<::rlim_t>(bytes), .rlim_max = before_.rlim_max};
    if (::setrlimit(resource, &lower) != 0) throw std::system_error{errno, std::generic_category(), "setrlimit"};
  }
  ResourceLimit(const ResourceLimit&) = delete;
  ResourceLimit& operator=(const ResourceLimit&) = delete;
  ~ResourceLimit() { ::setrlimit(resource_, &before_); }

  std::int64_t bytes;

 private:
  int resource_;
  ::rlimit before_{};
};

}  // namespace support
