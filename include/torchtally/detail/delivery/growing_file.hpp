#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <system_error>

#include "torchtally/core/tracker.hpp"
#include "torchtally/detail/support/file.hpp"

namespace torchtally::detail {

inline constexpr Delivery file_delivery{.local = true, .buffered = true, .batch_values = 20'000};

/// A disk that is full now may have room later.
template <class Write>
void retried_on_failure(const Write& write) {
  try {
    write();
  } catch (const IoError& error) {
    throw TrackerUnavailable{error.what()};
  }
}

/// Appends all of `bytes` or none: what a failed append left is cut off. Throws TrackerUnavailable. The caller keeps
/// `whole_size` beside the path, empty at first. After a failure it holds the size to go back to, since a disk can be
/// too broken even for the cut.
inline void append_whole(const std::filesystem::path& path, std::string_view bytes,
                         std::optional<std::uintmax_t>& whole_size) {
  if (bytes.empty()) return;
  std::error_code error;
  std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) size = 0;
  if (whole_size && size > *whole_size) {
    size = *whole_size;
    std::filesystem::resize_file(path, size, error);
    if (error) retried_on_failure([&] { fail_on_file("mend", path, error); });
  }
  whole_size.reset();
  try {
    File file = File::append_to(path);
    file.write(bytes);
    file.close();
  } catch (const IoError& failure) {
    whole_size = size;
    std::filesystem::resize_file(path, size, error);
    throw TrackerUnavailable{failure.what()};
  }
}

}  // namespace torchtally::detail
