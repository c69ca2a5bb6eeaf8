#pragma once

// Writes, finds and prunes checkpoints, so that a kill or a failing disk at any moment leaves the last good one.
// In one folder, only one write() or prune() may run at a time. docs/checkpoint-format.md describes the files.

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
#include "torchtally/detail/support/file.hpp"

namespace torchtally::detail::checkpoints {

/// An empty file in a checkpoint that failed its checksums, which prune() could not tell without reading it all. With
/// a rename in its place, a folder of only corrupt checkpoints would look empty, and the run would start afresh.
inline constexpr std::string_view corrupt_marker = "CORRUPT";

/// Reads every byte. What is wrong with the checkpoint is an InputError; a failure to read it is an IoError.
inline void verify(const std::filesystem::path& folder) {
  restore(folder);
  check_contents(folder, check_sizes(folder));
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
inline void seal(const std::filesystem::path& draft) {
  Manifest manifest;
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
    if (is_file) manifest[name] = {.bytes = file.size(), .checksum = checksum_of(file, file.size())};
    file.sync();
  }
  const std::string text = encode_manifest(manifest);
  if (std::ssize(text) > max_manifest_bytes) {
    fail<IoError>("checkpoint", "cannot save '{}': {} files are too many", printable(draft.string()), manifest.size());
  }
  auto file = File::create(draft / manifest_name);
  file.write(text);
  file.sync();
  File::open(draft).sync();
}

/// Frees the name `folder`. Returns whether a good checkpoint had it, which is to be deleted once its successor stands.
inline bool make_way(const std::filesystem::path& folder) {
  if (!is_taken(folder)) return false;
  try {
    verify(folder);
  } catch (const InputError&) {
    auto aside = with_suffix(folder, corrupt_suffix);
    for (int n = 2; is_taken(aside); ++n) aside = with_suffix(folder, fmt::format("{}-{}", corrupt_suffix, n));
    move_folder(folder, aside);
    return false;
  }
  move_folder(folder, with_suffix(folder, previous_suffix));
  return true;
}

/// Has `fill` write files into a draft, which becomes `folder` once it is whole and on the disk. A failure of the disk
/// is an IoError, and what else `fill` throws is passed on. Neither leaves a draft.
inline void write(const std::filesystem::path& folder,
                  const std::function<void(const std::filesystem::path& draft)>& fill) {
  const auto target = without_last_slash(folder);
  const auto draft = with_suffix(target, draft_suffix);
  clear_leftovers_in(parent_of(target));
  clear_leftovers_of(target);
  try {
    try {
      create_synced_folder(draft);
      fill(draft);
      seal(draft);
    } catch (const std::filesystem::filesystem_error& error) {
      fail_on_file("write", error.path1().empty() ? draft : error.path1(), error.code());
    }
    const bool replaces = make_way(target);
    move_folder(draft, target);
    File::open(parent_of(target)).sync();
    if (replaces) discard(target, previous_suffix);
  } catch (...) {
    std::error_code ignored;
    std::filesystem::remove_all(draft, ignored);
    if (!std::filesystem::exists(target, ignored)) {
      std::filesystem::rename(with_suffix(target, previous_suffix), target, ignored);
    }
    throw;
  }
}

/// As verify(), and keeps the marker true.
inline void verify_and_mark(const std::filesystem::path& folder, const std::function<void(const std::string&)>& warn) {
  const Manifest manifest = check_sizes(folder);
  try {
    check_contents(folder, manifest);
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

/// The good checkpoint of the latest step; none if there are no checkpoints. Later, corrupt ones are named through
/// `warn` and left where they are. If all are corrupt, or one has a newer format, that is an InputError.
inline std::optional<std::filesystem::path> newest_good(const std::filesystem::path& output_dir,
                                                        const std::function<void(const std::string&)>& warn) {
  std::set<std::int64_t, std::greater<>> steps;
  for (const std::string_view suffix : {previous_suffix, std::string_view{}}) {
    for (const std::int64_t step : steps_in(output_dir, suffix)) steps.insert(step);
  }
  std::string first_problem;
  for (const std::int64_t step : steps) {
    auto folder = restore(folder_for(output_dir, step));
    try {
      verify_and_mark(folder, warn);
      return folder;
    } catch (const NewerFormat&) {
      throw;
    } catch (const InputError& error) {
      if (first_problem.empty()) first_problem = error.what();
      warn(fmt::format("{}; it is skipped, and not deleted", error.what()));
    }
  }
  if (steps.empty()) return std::nullopt;
  throw InputError{fmt::format("{}. There is no good checkpoint among the {} in '{}'; to start afresh, move them away",
                               first_problem, steps.size(), printable(output_dir.string()))};
}

/// Whether a folder is a checkpoint that we wrote and that is not known to be corrupt. Reads only the manifest.
inline bool is_prunable(const std::filesystem::path& folder) {
  std::error_code ignored;
  if (std::filesystem::is_symlink(folder, ignored) || is_taken(folder / corrupt_marker)) return false;
  try {
    check_sizes(folder);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

/// Keeps `limit` checkpoints up to `newest_step`, and always the latest of them and the best. Later steps, corrupt
/// checkpoints and what is not ours are neither counted nor touched. A limit below 1 keeps all.
inline void prune(const std::filesystem::path& output_dir, std::int64_t newest_step, std::int64_t limit,
                  std::optional<std::int64_t> best_step) {
  if (limit < 1) return;
  std::vector<std::int64_t> steps = steps_in(output_dir);
  std::erase_if(steps, [&](auto step) { return step > newest_step || !is_prunable(folder_for(output_dir, step)); });
  if (steps.empty()) return;
  const std::int64_t latest = steps.front();
  const auto protected_count = std::erase_if(steps, [&](auto step) { return step == latest || step == best_step; });
  const std::int64_t room = std::max<std::int64_t>(limit - static_cast<std::int64_t>(protected_count), 0);
  for (; std::ssize(steps) > room; steps.pop_back()) {
    const auto folder = folder_for(output_dir, steps.back());
    clear_leftovers_of(folder);  // Or else a checkpoint that this one replaced could come back.
    discard(folder);
  }
}

}  // namespace torchtally::detail::checkpoints
