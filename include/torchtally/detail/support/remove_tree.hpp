#pragma once

#include <filesystem>
#include <system_error>

namespace torchtally::detail {

/// Removes a file, a link, or a folder with all that it holds. A path that is not there is no error.
///
/// It stands for the standard library's function, of which the LibTorch 2.11 wheel exports a copy that crashes.
inline void remove_tree(const std::filesystem::path& path, std::error_code& error) {
  if (std::filesystem::is_directory(std::filesystem::symlink_status(path, error))) {
    for (std::filesystem::directory_iterator entry{path, error}, end; !error && entry != end; entry.increment(error)) {
      remove_tree(entry->path(), error);
      if (error) return;
    }
    if (error && error != std::errc::no_such_file_or_directory) return;
  }
  std::filesystem::remove(path, error);
}

}  // namespace torchtally::detail
