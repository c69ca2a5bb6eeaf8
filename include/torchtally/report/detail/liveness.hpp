#pragma once

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>

#include "torchtally/detail/folder/machine.hpp"
#include "torchtally/detail/folder/manifest.hpp"
#include "torchtally/detail/folder/names.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/os/file_lock.hpp"

namespace torchtally::detail {

/// A run holds its folder's lock until its last file is written, so ask this before reading them.
inline bool is_locked(const std::filesystem::path& folder) { return FileLock::may_be_held(folder / lock_file_name); }

/// Some file systems have no locks, and on others they do not show on other hosts. There a run that has not closed
/// counts as alive until it has been silent for ten minutes, and for five times as long as it took between its last two
/// records.
inline bool seems_alive_without_lock(const std::filesystem::path& folder, const std::optional<RunManifest>& manifest,
                                     double last_time, double time_before) {
  std::error_code ignored;
  if (!manifest || manifest->status || !std::filesystem::exists(folder / lock_file_name, ignored)) return false;
  const auto host = manifest->machine.find("host");
  const bool is_elsewhere = host != manifest->machine.end() && *host != host_name();
  if (!is_elsewhere && !FileLock::cannot_be_held(folder / lock_file_name)) return false;
  const auto now = unix_milliseconds(std::chrono::system_clock::now());
  const double silence = static_cast<double>(now - manifest->attempts.back().start_time) / 1000 - last_time;
  return silence < std::max(600.0, 5 * (last_time - time_before));
}

}  // namespace torchtally::detail
