#pragma once

// A checkpoint appears and disappears by one rename. Before and after, its name has a suffix.

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "torchtally/detail/support/file.hpp"

namespace torchtally::detail::checkpoints {

inline constexpr std::string_view name_prefix = "checkpoint-";
/// Being written.
inline constexpr std::string_view draft_suffix = ".partial";
/// Whole, and making way for another of the same name.
inline constexpr std::string_view previous_suffix = ".previous";
/// Being deleted.
inline constexpr std::string_view removed_suffix = ".removed";
/// Was in a checkpoint's way, and is kept for the user to look at.
inline constexpr std::string_view corrupt_suffix = ".corrupt";

inline std::filesystem::path folder_for(const std::filesystem::path& output_dir, std::int64_t step) {
  return output_dir / fmt::format("{}{}", name_prefix, step);
}

inline std::filesystem::path without_last_slash(const std::filesystem::path& folder) {
  return folder.has_filename() ? folder : folder.parent_path();
}

inline std::filesystem::path with_suffix(const std::filesystem::path& folder, std::string_view suffix) {
  return without_last_slash(folder) += suffix;
}

inline std::filesystem::path parent_of(const std::filesystem::path& folder) {
  return folder.has_parent_path() ? folder.parent_path() : ".";
}

/// Whether anything has this name, even a link that leads nowhere.
inline bool is_taken(const std::filesystem::path& path) {
  std::error_code error;
  const auto type = std::filesystem::symlink_status(path, error).type();
  if (type == std::filesystem::file_type::not_found) return false;
  if (error) fail_on_file("read", path, error);
  return true;
}

/// The steps for which a name is exactly folder_for()'s and then `suffix`, the latest first.
inline std::vector<std::int64_t> steps_in(const std::filesystem::path& output_dir, std::string_view suffix = "") {
  std::vector<std::int64_t> steps;
  std::error_code error;
  for (std::filesystem::directory_iterator entry{output_dir, error}, end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (!name.starts_with(name_prefix)) continue;
    std::int64_t step = -1;
    std::from_chars(name.data() + name_prefix.size(), name.data() + name.size(), step);
    if (step >= 0 && name == fmt::format("{}{}{}", name_prefix, step, suffix)) steps.push_back(step);
  }
  if (error && error != std::errc::no_such_file_or_directory) fail_on_file("list", output_dir, error);
  std::ranges::sort(steps, std::greater{});
  return steps;
}

inline void move_folder(const std::filesystem::path& from, const std::filesystem::path& to) {
  std::error_code error;
  std::filesystem::rename(from, to, error);
  if (error) fail_on_file("rename", from, error);
}

inline void remove_folder(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::remove_all(folder, error);
  if (error) fail_on_file("remove", folder, error);
}

/// Deletes the checkpoint `folder` + `suffix`. Its name is gone for good before any of its files is.
inline void discard(const std::filesystem::path& folder, std::string_view suffix = "") {
  const auto removed = with_suffix(folder, removed_suffix);
  remove_folder(removed);
  move_folder(with_suffix(folder, suffix), removed);
  File::open(parent_of(removed)).sync();
  remove_folder(removed);
}

/// Gives a checkpoint its name back if its replacement never came. Returns where it is, also if the disk refuses.
inline std::filesystem::path restore(const std::filesystem::path& folder) {
  auto previous = with_suffix(folder, previous_suffix);
  if (is_taken(folder) || !is_taken(previous)) return folder;
  std::error_code ignored;
  std::filesystem::rename(previous, without_last_slash(folder), ignored);
  return is_taken(folder) ? folder : previous;
}

/// Finishes or undoes what a killed process was doing to one checkpoint.
inline void clear_leftovers_of(const std::filesystem::path& folder) {
  remove_folder(with_suffix(folder, draft_suffix));
  remove_folder(with_suffix(folder, removed_suffix));
  if (!is_taken(with_suffix(folder, previous_suffix))) return;
  if (is_taken(folder)) {
    discard(folder, previous_suffix);
  } else {
    move_folder(with_suffix(folder, previous_suffix), folder);
  }
}

inline void clear_leftovers_in(const std::filesystem::path& output_dir) {
  for (const std::string_view suffix : {draft_suffix, removed_suffix, previous_suffix}) {
    for (const std::int64_t step : steps_in(output_dir, suffix)) clear_leftovers_of(folder_for(output_dir, step));
  }
}

}  // namespace torchtally::detail::checkpoints
