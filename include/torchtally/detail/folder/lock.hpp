#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <system_error>
#include <thread>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/folder/claim.hpp"
#include "torchtally/detail/folder/names.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/detail/support/os/file_lock.hpp"
#include "torchtally/detail/support/warnings.hpp"

namespace torchtally::detail {

/// Creates the folder, and takes its lock or throws.
inline void lock_folder(const std::filesystem::path& output_dir, FileLock& lock, Warnings& warnings) {
  require_folder(output_dir);
  std::error_code error;
  std::filesystem::create_directories(output_dir, error);
  if (error) fail_on_file("create", output_dir, error);
  // A reader that asks whether the run is alive holds the lock for a moment.
  for (int tries = 0; tries < 20; ++tries) {
    error = lock.acquire(std::filesystem::absolute(output_dir) / lock_file_name);
    if (error != std::errc::operation_would_block) break;
    std::this_thread::sleep_for(std::chrono::milliseconds{10});
  }
  const std::string shown = printable(output_dir.string());
  if (error == std::errc::operation_would_block) {
    fail("Run", "output_dir '{}' is in use by another run that is still going; stop that one, or choose another folder",
         shown);
  }
  if (error == std::errc::no_lock_available) {
    warnings.add(
        fmt::format("[Run] the file system of '{}' has no locks, so a second run there is not noticed", shown));
  } else if (error) {
    fail_on_file("write in", output_dir, error);
  }
}

}  // namespace torchtally::detail
