#pragma once

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <set>
#include <system_error>
#include <utility>

namespace torchtally::detail {

/// Whether `path` is somewhere below `folder`, by its name or by where its links lead.
inline bool lies_in(const std::filesystem::path& path, const std::filesystem::path& folder) {
  std::error_code ignored;
  const auto has_it_above = [&](std::filesystem::path place) {
    for (; place.has_relative_path(); place = place.parent_path()) {
      if (std::filesystem::equivalent(place.parent_path(), folder, ignored)) return true;
    }
    return false;
  };
  const std::filesystem::path whole = std::filesystem::absolute(path, ignored);
  return has_it_above(whole.lexically_normal()) || has_it_above(std::filesystem::weakly_canonical(whole, ignored));
}

/// The files from which this process has loaded weights. A run that starts from them must not delete them, or it could
/// never be started again.
class LoadedFiles {
 public:
  static void note(const std::filesystem::path& file) {
    std::error_code ignored;
    std::filesystem::path whole = std::filesystem::canonical(file, ignored);
    const std::scoped_lock lock{mutex};
    files.insert(std::move(whole));
  }

  static bool has_any_in(const std::filesystem::path& folder) {
    const std::scoped_lock lock{mutex};
    return std::ranges::any_of(files, [&](const auto& file) { return lies_in(file, folder); });
  }

  /// Once the run in `folder` is over.
  static void forget_those_in(const std::filesystem::path& folder) {
    const std::scoped_lock lock{mutex};
    std::erase_if(files, [&](const auto& file) { return lies_in(file, folder); });
  }

 private:
  static inline std::mutex mutex;
  static inline std::set<std::filesystem::path> files;
};

}  // namespace torchtally::detail
