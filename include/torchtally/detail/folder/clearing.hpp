#pragma once

// The two ways in which a run makes room in its folder: it deletes the run that it overwrites, or it sets aside the
// branch that it leaves.

#include <fmt/format.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "torchtally/detail/folder/contents.hpp"
#include "torchtally/detail/folder/loaded_files.hpp"
#include "torchtally/detail/folder/wandb_files.hpp"
#include "torchtally/detail/formats/checkpoint_folder.hpp"
#include "torchtally/detail/formats/checkpoint_pruning.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/detail/support/remove_tree.hpp"

namespace torchtally::detail {

inline void remove_file(const std::filesystem::path& file) {
  std::error_code error;
  std::filesystem::remove(file, error);
  if (error) fail_on_file("remove", file, error);
}

inline void remove_own_checkpoints(const std::filesystem::path& folder, const Branch& branch,
                                   const checkpoints::Warn& warn) {
  checkpoints::clear_leftovers_in(folder, warn);
  for (const std::int64_t step : checkpoints::steps_in(folder)) {
    const std::filesystem::path checkpoint = checkpoints::folder_for(folder, step);
    const auto manifest = checkpoints::manifest_if_ours(checkpoint);
    const char* reason = nullptr;
    if (!manifest || std::filesystem::is_symlink(checkpoint)) {
      reason = "it cannot be shown to be torchtally's";
    } else if (!branch.holds(checkpoints::attempt_of(checkpoint, *manifest), step)) {
      reason = "it is not from the run that is overwritten";
    } else if (LoadedFiles::has_any_in(checkpoint)) {
      reason = "this program has loaded weights from it";
    } else {
      checkpoints::remove_own_files(checkpoint, *manifest, warn);
    }
    if (reason != nullptr) warn(fmt::format("[Run] '{}' stays, as {}", printable(checkpoint.string()), reason));
  }
}

inline void remove_empty_folders_above(const std::filesystem::path& file, const std::filesystem::path& folder) {
  std::error_code not_empty;
  for (auto above = file.parent_path(); above != folder && !not_empty; above = above.parent_path()) {
    if (!std::filesystem::is_symlink(above)) std::filesystem::remove(above, not_empty);
  }
}

inline void remove_event_files(const std::filesystem::path& folder, const RunManifest& run) {
  for (const std::filesystem::path& file : event_files_of(folder, run)) {
    remove_file(file);
    remove_empty_folders_above(file, folder);
  }
}

inline void remove_wandb_logs(const std::filesystem::path& folder, const RunManifest& run) {
  for (const std::filesystem::path& log : wandb::logs_with_id(folder / wandb_folder_name, run.id.substr(0, 20))) {
    for (const std::filesystem::path& file : wandb::files_of(log)) {
      if (is_there(file)) remove_file(file);
    }
    remove_empty_folders_above(log, folder);
  }
}

/// Checkpoints go first, so that a removal that is cut short leaves none without its records.
inline void clear_for_a_new_run(const std::filesystem::path& folder, const FolderContents& found, bool with_checkpoints,
                                const checkpoints::Warn& warn) {
  if (with_checkpoints) remove_own_checkpoints(folder, found.branch(), warn);
  if (found.manifest) remove_event_files(folder, *found.manifest);
  if (found.manifest) remove_wandb_logs(folder, *found.manifest);
  for (const std::filesystem::path& file : found.own_files) remove_file(file);
  for (const std::filesystem::path& file : found.in_the_way) {
    int number = 1;
    while (is_there(numbered(file, number))) ++number;
    checkpoints::move_folder(file, numbered(file, number));
    warn(fmt::format("[Run] torchtally did not write '{}', so it was kept as '{}'", printable(file.string()),
                     printable(numbered(file, number).filename().string())));
  }
}

/// The checkpoints of the folder's branch beyond `step`. Those that are known to be corrupt stay where they are.
inline std::vector<std::filesystem::path> checkpoints_beyond(std::int64_t step, const std::filesystem::path& folder,
                                                             const FolderContents& found) {
  std::vector<std::filesystem::path> later;
  for (const std::int64_t each : found.steps) {
    const std::filesystem::path checkpoint = checkpoints::folder_for(folder, each);
    if (each <= step || std::filesystem::is_symlink(checkpoint)) continue;
    if (checkpoints::seems_good(checkpoint) && checkpoints::is_on(found.branch(), checkpoint, each)) {
      later.push_back(checkpoint);
    }
  }
  return later;
}

/// By hard links where there are any, as a checkpoint's files never change.
inline void copy_checkpoint(const std::filesystem::path& from, const std::filesystem::path& to) {
  using enum std::filesystem::copy_options;
  std::error_code error;
  std::filesystem::copy(from, to, recursive | create_hard_links, error);
  if (error) std::filesystem::copy(from, to, recursive | skip_existing, error);
  if (error) fail_on_file("copy", from, error);
}

/// Copies the run's files into a new subfolder, which is then an output folder of its own, and gives that.
inline std::filesystem::path copy_aside(const std::filesystem::path& folder, const FolderContents& found) {
  std::filesystem::path aside;
  for (int number = 1; aside.empty() || is_there(aside); ++number) aside = folder / fmt::format("set-aside-{}", number);
  try {
    checkpoints::create_synced_folder(aside);
    for (const std::filesystem::path& file : found.own_files) {
      std::error_code error;
      std::filesystem::copy_file(file, aside / file.filename(), error);
      if (error) fail_on_file("copy", file, error);
      File::open(aside / file.filename()).sync();
    }
    File::open(aside).sync();
  } catch (const IoError&) {
    std::error_code ignored;
    remove_tree(aside, ignored);
    throw;
  }
  return aside;
}

}  // namespace torchtally::detail
