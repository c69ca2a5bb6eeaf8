#pragma once

// What a run leaves in its folder.

#include <algorithm>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <vector>

#include "torchtally/detail/folder/names.hpp"
#include "torchtally/detail/support/file.hpp"

namespace torchtally::detail {

inline std::vector<std::filesystem::path> records_of_a_run(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> found;
  for (const std::string_view name : run_file_names) {
    std::error_code ignored;
    if (std::filesystem::exists(std::filesystem::symlink_status(folder / name, ignored)))
      found.push_back(folder / name);
  }
  return found;
}

/// Checkpoints come first, so that a removal that is cut short leaves none without its records.
inline std::vector<std::filesystem::path> files_of_a_run(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> found;
  std::error_code error;
  for (std::filesystem::directory_iterator entry{folder, error}, end; !error && entry != end; entry.increment(error)) {
    if (is_checkpoint_name(entry->path().filename().string())) found.push_back(entry->path());
  }
  std::sort(found.begin(), found.end());
  for (auto& path : records_of_a_run(folder)) found.push_back(std::move(path));
  return found;
}

inline void remove_each(const std::vector<std::filesystem::path>& paths) {
  for (const std::filesystem::path& path : paths) {
    std::error_code error;
    std::filesystem::remove_all(path, error);
    if (error) fail_on_file("remove", path, error);
  }
}

}  // namespace torchtally::detail
