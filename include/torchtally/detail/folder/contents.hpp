#pragma once

// What an output folder holds, and whose that is. Nothing is changed here.

#include <array>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "torchtally/detail/folder/manifest.hpp"
#include "torchtally/detail/folder/names.hpp"
#include "torchtally/detail/folder/own_files.hpp"
#include "torchtally/detail/folder/progress.hpp"
#include "torchtally/detail/formats/checkpoint_owner.hpp"

namespace torchtally::detail {

struct FolderContents {
  std::optional<RunManifest> manifest{};
  /// What is wrong with a manifest that is there and cannot be used.
  std::string damage{};
  /// Our files, other than checkpoints, TensorBoard's and W&B's. The manifest is last, as it vouches for others.
  std::vector<std::filesystem::path> own_files{};
  /// Someone else's, under a name that every run writes to.
  std::vector<std::filesystem::path> in_the_way{};
  /// Of all that is named like a checkpoint, the latest first.
  std::vector<std::int64_t> steps{};
  bool has_finished = false;

  [[nodiscard]] Branch branch() const { return manifest ? branch_of(*manifest) : Branch{}; }
};

inline bool is_empty_file(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::file_size(path, error) == 0 && !error;
}

inline FolderContents contents_of(const std::filesystem::path& folder) {
  FolderContents found;
  try {
    found.manifest = read_manifest(folder);
  } catch (const InputError& error) {
    found.damage = error.what();
  }
  for (const std::string_view name :
       {report_file_name, trace_file_name, csv_file_name, prometheus_file_name, media_file_name}) {
    if (const auto file = place_for(folder, name); is_there(file)) found.own_files.push_back(file);
  }
  // A power cut can leave any of these four in any state, so one that is whole speaks for the others.
  const std::array records{progress_file_name, train_output_file_name, metrics_file_name, manifest_file_name};
  const bool holds_our_run = found.manifest || is_ours(folder / metrics_file_name, metrics_file_name);
  for (const std::string_view name : records) {
    const std::filesystem::path file = folder / name;
    if (!is_there(file) || (!holds_our_run && is_empty_file(file))) continue;
    (holds_our_run || is_ours(file, name) ? found.own_files : found.in_the_way).push_back(file);
  }
  found.steps = checkpoints::steps_in(folder);
  found.has_finished =
      found.manifest ? found.manifest->status == RunStatus::finished : is_there(folder / train_output_file_name);
  return found;
}

/// The event files that carry this run's id, at any depth.
inline std::vector<std::filesystem::path> event_files_of(const std::filesystem::path& folder, const RunManifest& run) {
  std::vector<std::filesystem::path> found;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry{folder / tensorboard_folder_name, error}, end;
       !error && entry != end; entry.increment(error)) {
    const std::string id = entry->path().extension().string();
    const bool is_events = entry->path().filename().string().starts_with("events.out.tfevents.");
    if (is_events && id.starts_with('.' + run.id.substr(0, 20))) found.push_back(entry->path());
  }
  return found;
}

/// The branch among whose checkpoints the newest is to be found. Unknown where the folder has no run.
inline Branch branch_to_resume(const std::filesystem::path& folder) {
  const std::optional<RunManifest> run = usable_manifest(folder);
  if (!run) return {};
  // After going back, torchtally 0.1.0 left the later checkpoints there, but took them off its list of saves.
  const bool lists_its_saves = !run->branch.is_known() && run->status && run->attempts.back().resumed_step;
  const std::vector<std::int64_t> saves = read_progress(folder, *run).saves;
  return lists_its_saves && !saves.empty() ? branch_of(*run).ending_at(saves.back()) : branch_of(*run);
}

}  // namespace torchtally::detail
