#pragma once

// Writes and finds checkpoints, so that a kill or a failing disk at any moment leaves the last good one.
// In one folder, only one write() or prune() may run at a time. docs/files.md describes the files.

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/formats/checkpoint_manifest.hpp"
#include "torchtally/detail/formats/checkpoint_names.hpp"
#include "torchtally/detail/formats/checkpoint_owner.hpp"
#include "torchtally/detail/formats/safetensors_reader.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/detail/support/remove_tree.hpp"

namespace torchtally::detail::checkpoints {

/// A file can have been written wrong, and then has a checksum that fits.
inline void check_syntax(const std::filesystem::path& folder, const Manifest& manifest) {
  for (const auto& [name, listed] : manifest.files) {
    if (name == state_name) read_state(folder);
    if (!name.ends_with(".safetensors")) continue;
    try {
      const safetensors::Reader header{folder / name};
    } catch (const InputError& error) {
      refuse_file(folder, name, fmt::format("cannot be parsed: {}", error.what()));
    }
  }
}

/// Reads every byte. What is wrong with the checkpoint is an InputError; a failure to read it is an IoError.
inline void verify(const std::filesystem::path& folder) {
  restore(folder);
  const Manifest manifest = check_sizes(folder);
  check_contents(folder, manifest);
  check_syntax(folder, manifest);
}

inline void create_synced_folder(const std::filesystem::path& folder) {
  if (is_taken(folder)) return;
  create_synced_folder(parent_of(folder));
  std::error_code error;
  std::filesystem::create_directory(folder, error);
  if (error) fail_on_file("create", folder, error);
  File::open(parent_of(folder)).sync();
}

/// Adds the manifest, and returns once all of the draft is on the disk.
inline void seal(const std::filesystem::path& draft, const Label& label) {
  Manifest manifest{.label = label};
  for (const auto& entry : std::filesystem::recursive_directory_iterator{draft}) {
    const std::string name = entry.path().lexically_relative(draft).generic_string();
    const auto type = entry.symlink_status().type();
    const bool is_file = type == std::filesystem::file_type::regular;
    if ((!is_file && type != std::filesystem::file_type::directory) || !is_listable(name) || name == corrupt_marker) {
      fail<IoError>(
          "checkpoint",
          "cannot save '{}': expected a plain file or folder, with a UTF-8 name of at most 255 bytes other than {}",
          printable(entry.path().string()), corrupt_marker);
    }
    auto file = File::open(entry.path());
    if (is_file) manifest.files[name] = {.bytes = file.size(), .checksum = checksum_of(file, file.size())};
    file.sync();
  }
  const std::string text = encode_manifest(manifest);
  if (std::ssize(text) > max_manifest_bytes) {
    fail<IoError>("checkpoint", "cannot save '{}': {} files are too many", printable(draft.string()),
                  manifest.files.size());
  }
  auto file = File::create(draft / manifest_name);
  file.write(text);
  file.sync();
  File::open(draft).sync();
}

/// Frees the name `folder`. Returns whether a good checkpoint of this branch had it, and nothing else was in there.
/// Such a checkpoint is to be deleted once its successor stands. Anything else is kept under another name.
inline bool make_way(const std::filesystem::path& folder, const Branch& branch, std::int64_t step, const Warn& warn) {
  if (!is_taken(folder)) return false;
  std::string_view suffix = other_suffix;
  try {
    verify(folder);
    if (is_on(branch, folder, step) && other_files(folder, read_manifest(folder)).empty()) {
      move_folder(folder, with_suffix(folder, previous_suffix));
      return true;
    }
  } catch (const InputError&) {
    if (resembles_ours(folder)) suffix = corrupt_suffix;
  }
  const std::filesystem::path aside = free_name(folder, suffix);
  move_folder(folder, aside);
  warn(fmt::format("[checkpoint] '{}' was in the way of a new checkpoint, and is now '{}'", printable(folder.string()),
                   printable(aside.filename().string())));
  return false;
}

/// Where a new checkpoint stands in its run.
struct Placement {
  Branch branch{};
  std::int64_t step = 0;
  bool is_finite = true;
};

/// Has `fill` write files into a draft, which becomes `folder` once it is whole and on the disk. A failure of the disk
/// is an IoError, and what else `fill` throws is passed on. Neither leaves a draft. A failure to delete is a warning.
inline void write(const std::filesystem::path& folder,
                  const std::function<void(const std::filesystem::path& draft)>& fill, const Warn& warn,
                  const Placement& placement = {}) {
  const auto target = without_last_slash(folder);
  const auto draft = with_suffix(target, draft_suffix);
  clear_leftovers_in(parent_of(target), warn);
  if (is_taken(draft)) move_folder(draft, free_name(target, removed_suffix));  // It could not be deleted.
  clear_leftovers_of(target);
  try {
    try {
      create_synced_folder(draft);
      fill(draft);
      seal(draft, {placement.branch.last_attempt(), placement.is_finite});
    } catch (const std::filesystem::filesystem_error& error) {
      fail_on_file("write", error.path1().empty() ? draft : error.path1(), error.code());
    }
    const bool replaces = make_way(target, placement.branch, placement.step, warn);
    move_folder(draft, target);
    File::open(parent_of(target)).sync();
    if (replaces) warning_on_failure(warn, [&] { discard(target, previous_suffix); });
  } catch (...) {
    std::error_code ignored;
    remove_tree(draft, ignored);
    if (!std::filesystem::exists(target, ignored)) {
      std::filesystem::rename(with_suffix(target, previous_suffix), target, ignored);
    }
    throw;
  }
}

/// As verify(), and keeps the marker true.
inline void verify_and_mark(const std::filesystem::path& folder, const Warn& warn) {
  const Manifest manifest = check_sizes(folder);
  try {
    check_contents(folder, manifest);
    check_syntax(folder, manifest);
  } catch (const InputError&) {
    try {
      if (!is_taken(folder / corrupt_marker)) File::create(folder / corrupt_marker).sync();
    } catch (const IoError& error) {
      warn(fmt::format("{}; save_total_limit may therefore delete this corrupt checkpoint", error.what()));
    }
    throw;
  }
  std::error_code ignored;
  std::filesystem::remove(folder / corrupt_marker, ignored);
}

/// Whether a folder that is named like a checkpoint is surely not one of this branch.
inline bool is_a_stranger(const std::filesystem::path& folder, std::int64_t step, const Branch& branch) {
  if (!branch.is_known()) return false;
  const std::optional<Manifest> manifest = manifest_if_ours(folder);
  return manifest ? !branch.holds(attempt_of(folder, *manifest), step) : !resembles_ours(folder);
}

/// The good checkpoint of the latest step on `branch`; none if the branch has no checkpoints. Later ones are named
/// through `warn` and left where they are. If all are corrupt, or one has a newer format, that is an InputError.
inline std::optional<std::filesystem::path> newest_good(const std::filesystem::path& output_dir, const Warn& warn,
                                                        const Branch& branch = {}) {
  std::set<std::int64_t, std::greater<>> steps;
  for (const std::string_view suffix : {previous_suffix, std::string_view{}}) {
    for (const std::int64_t step : steps_in(output_dir, suffix)) steps.insert(step);
  }
  std::vector<std::string> problems;
  for (const std::int64_t step : steps) {
    auto folder = restore(folder_for(output_dir, step));
    if (is_a_stranger(folder, step, branch)) {
      warn(
          fmt::format("[checkpoint] '{}' is not from the run in its folder, or from a branch that the run has left; "
                      "it is skipped, and not deleted",
                      printable(folder.string())));
      continue;
    }
    try {
      verify_and_mark(folder, warn);
      return folder;
    } catch (const NewerFormat&) {
      throw;
    } catch (const InputError& error) {
      problems.emplace_back(error.what());
      warn(fmt::format("{}; it is skipped, and not deleted", error.what()));
    }
  }
  if (problems.empty()) return std::nullopt;
  throw InputError{
      fmt::format("{}. There is no good checkpoint among the {} in '{}'; to start afresh, choose another output_dir",
                  problems.front(), problems.size(), printable(output_dir.string()))};
}

}  // namespace torchtally::detail::checkpoints
