#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <vector>

#include "torchtally/core/arguments.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/folder/names.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/detail/support/os/files.hpp"
#include "torchtally/detail/support/warnings.hpp"

namespace torchtally {
namespace detail {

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

/// Whether the arguments ask to continue the run that output_dir holds.
inline bool resumes_in_place(const TrainingArguments& args) {
  const ResumeFrom& resume = args.resume_from_checkpoint;
  return resume.path.empty() ? resume.newest : lies_in(resume.path, args.output_dir);
}

inline void require_folder(const std::filesystem::path& output_dir) {
  std::error_code ignored;
  const auto status = std::filesystem::status(output_dir, ignored);
  if (std::filesystem::exists(status) && !std::filesystem::is_directory(status)) {
    fail("Run", "output_dir must be a folder, but '{}' is a file", printable(output_dir.string()));
  }
}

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
  if (error == std::errc::no_lock_available || error == std::errc::function_not_supported ||
      error == std::errc::not_supported) {
    warnings.add(
        fmt::format("[Run] the file system of '{}' has no locks, so a second run there is not noticed", shown));
  } else if (error) {
    fail_on_file("write in", output_dir, error);
  }
}

/// Throws unless a new run may have the folder. One that resumes from elsewhere deletes no checkpoint, and must not
/// mix its own with another run's.
inline void require_free(const TrainingArguments& args, bool resumes) {
  const auto taken = files_of_a_run(args.output_dir);
  if (taken.empty()) return;
  const std::string shown = printable(args.output_dir.string());
  const std::string first = printable(taken.front().filename().string());
  if (!args.overwrite_output_dir) {
    fail("Run",
         "output_dir '{}' holds another run ({}); choose another folder, set resume_from_checkpoint to true to "
         "continue that run, or set overwrite_output_dir",
         shown, first);
  }
  if (resumes && is_checkpoint_name(first)) {
    fail("Run",
         "output_dir '{}' holds another run's {}, and a run that resumes deletes no checkpoint; choose another "
         "folder, or remove the checkpoints there",
         shown, first);
  }
}

inline void remove_each(const std::vector<std::filesystem::path>& paths) {
  for (const std::filesystem::path& path : paths) {
    std::error_code error;
    std::filesystem::remove_all(path, error);
    if (error) fail_on_file("remove", path, error);
  }
}

}  // namespace detail

/// Throws the error that Run::begin() would for an output_dir that is taken, so that a program can fail before it loads
/// a model.
inline void check_output_dir(const TrainingArguments& args) {
  if (args.output_dir.empty()) return;
  detail::require_folder(args.output_dir);
  if (!detail::resumes_in_place(args)) detail::require_free(args, static_cast<bool>(args.resume_from_checkpoint));
}

}  // namespace torchtally
