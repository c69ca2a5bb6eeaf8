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
#include "torchtally/detail/support/remove_tree.hpp"

namespace torchtally::detail::checkpoints {

inline constexpr std::string_view name_prefix = "checkpoint-";
/// Being written.
inline constexpr std::string_view draft_suffix = ".partial";
/// Whole, and making way for another of the same name.
inline constexpr std::string_view previous_suffix = ".previous";
/// Being deleted.
inline constexpr std::string_view removed_suffix = ".removed";
/// These two were in a checkpoint's way, and are kept for the user: a damaged checkpoint, and anything else.
inline constexpr std::string_view corrupt_suffix = ".corrupt";
inline constexpr std::string_view other_suffix = ".other";

using Warn = std::function<void(const std::string&)>;

/// For tidying up, which the next save tries again. NFS, for one, cannot delete a file that another process has open.
template <class Action>
void warning_on_failure(const Warn& warn, const Action& action) {
  try {
    action();
  } catch (const IoError& error) {
    warn(fmt::format("{}; this is tried again at the next save", error.what()));
  }
}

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

/// `folder` + `suffix`, and a number if that is taken.
inline std::filesystem::path free_name(const std::filesystem::path& folder, std::string_view suffix) {
  auto name = with_suffix(folder, suffix);
  for (int n = 2; is_taken(name); ++n) name = with_suffix(folder, fmt::format("{}-{}", suffix, n));
  return name;
}

/// Calls visit(step, suffix) for each name that is folder_for()'s and then any suffix.
template <class Visitor>
void for_each_name(const std::filesystem::path& output_dir, const Visitor& visit) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry{output_dir, error}, end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (!name.starts_with(name_prefix)) continue;
    std::int64_t step = -1;
    std::from_chars(name.data() + name_prefix.size(), name.data() + name.size(), step);
    const std::string plain = fmt::format("{}{}", name_prefix, step);
    if (step >= 0 && name.starts_with(plain)) visit(step, std::string_view{name}.substr(plain.size()));
  }
  const bool is_absent = error == std::errc::no_such_file_or_directory || error == std::errc::not_a_directory;
  if (error && !is_absent) fail_on_file("list", output_dir, error);
}

/// The steps for which a name is exactly folder_for()'s and then `suffix`, the latest first.
inline std::vector<std::int64_t> steps_in(const std::filesystem::path& output_dir, std::string_view suffix = "") {
  std::vector<std::int64_t> steps;
  for_each_name(output_dir, [&](std::int64_t step, std::string_view found) {
    if (found == suffix) steps.push_back(step);
  });
  std::ranges::sort(steps, std::greater{});
  return steps;
}

/// The folders that free_name() named for deleting.
inline std::vector<std::filesystem::path> half_removed_in(const std::filesystem::path& output_dir) {
  std::vector<std::filesystem::path> found;
  for_each_name(output_dir, [&](std::int64_t step, std::string_view suffix) {
    const bool is_numbered = suffix.starts_with(std::string{removed_suffix} + '-') &&
                             suffix.find_last_not_of("0123456789") == removed_suffix.size();
    if (suffix == removed_suffix || is_numbered) found.push_back(with_suffix(folder_for(output_dir, step), suffix));
  });
  return found;
}

inline void move_folder(const std::filesystem::path& from, const std::filesystem::path& to) {
  std::error_code error;
  std::filesystem::rename(from, to, error);
  if (error) fail_on_file("rename", from, error);
}

inline void remove_folder(const std::filesystem::path& folder) {
  std::error_code error;
  remove_tree(folder, error);
  if (error) fail_on_file("remove", folder, error);
}

/// Deletes the checkpoint `folder` + `suffix`. Its name is gone for good before any of its files is.
inline void discard(const std::filesystem::path& folder, std::string_view suffix = "") {
  const auto removed = free_name(folder, removed_suffix);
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
  if (is_taken(with_suffix(folder, previous_suffix))) {
    if (is_taken(folder)) {
      discard(folder, previous_suffix);
    } else {
      move_folder(with_suffix(folder, previous_suffix), folder);
    }
  }
  remove_folder(with_suffix(folder, draft_suffix));
}

inline void clear_leftovers_in(const std::filesystem::path& output_dir, const Warn& warn) {
  for (const std::string_view suffix : {draft_suffix, previous_suffix}) {
    for (const std::int64_t step : steps_in(output_dir, suffix)) {
      warning_on_failure(warn, [&] { clear_leftovers_of(folder_for(output_dir, step)); });
    }
  }
  for (const std::filesystem::path& removed : half_removed_in(output_dir)) {
    warning_on_failure(warn, [&] { remove_folder(removed); });
  }
}

/// Throws an InputError unless the file system can rename a folder that holds a file.
inline void require_renames_in(const std::filesystem::path& output_dir) {
  const std::filesystem::path probe = output_dir / ".torchtally.probe";
  std::error_code error;
  std::filesystem::create_directories(probe / "before", error);
  if (error) fail_on_file("write in", output_dir, error);
  File::overwrite(probe / "before/file").close();
  std::error_code ignored;
  remove_tree(probe / "after", ignored);
  std::filesystem::rename(probe / "before", probe / "after", error);
  remove_tree(probe, ignored);
  if (!error) return;
  fail("Checkpoints",
       "a checkpoint is made whole by renaming its folder, and the file system of '{}' cannot rename folders ({}); "
       "choose another output_dir, or mount it so that it can, as gcsfuse does with --rename-dir-limit",
       printable(output_dir.string()), error.message());
}

}  // namespace torchtally::detail::checkpoints
