#pragma once

// Deletes checkpoints: only those of the run's own branch, and none of anyone else's files.

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <vector>

#include "torchtally/detail/formats/checkpoint_owner.hpp"

namespace torchtally::detail::checkpoints {

/// The manifest of a checkpoint that prune() may count and delete. Reads only the manifest and the sizes.
inline std::optional<Manifest> prunable(const std::filesystem::path& folder, std::int64_t step, const Branch& branch,
                                        const Warn& warn) {
  try {
    if (std::error_code ignored; std::filesystem::is_symlink(folder, ignored) || !seems_good(folder))
      return std::nullopt;
    Manifest manifest = read_manifest(folder);
    if (!branch.holds(attempt_of(folder, manifest), step)) return std::nullopt;
    const std::vector<std::string> others = other_files(folder, manifest);
    if (others.empty()) return manifest;
    warn(fmt::format("[checkpoint] save_total_limit leaves '{}' alone, as torchtally did not write its '{}'",
                     printable(folder.string()), printable(others.front())));
  } catch (const IoError& error) {
    warn(error.what());
  }
  return std::nullopt;
}

/// Keeps `limit` checkpoints up to `newest_step`. The latest, the latest with finite weights, and `needed` always stay.
/// What is not prunable() is neither counted nor touched. A limit below 1 keeps all. A failure is a warning.
inline void prune(const std::filesystem::path& output_dir, std::int64_t newest_step, std::int64_t limit,
                  const std::set<std::int64_t>& needed, const Warn& warn, const Branch& branch = {}) {
  if (limit < 1) return;
  warning_on_failure(warn, [&] {
    std::vector<std::int64_t> steps;
    std::set<std::int64_t> kept;
    bool keeps_a_finite_one = false;
    for (const std::int64_t step : steps_in(output_dir)) {
      if (step > newest_step) continue;
      const std::optional<Manifest> manifest = prunable(folder_for(output_dir, step), step, branch, warn);
      if (!manifest) continue;
      const bool is_last_finite = manifest->label.is_finite && !keeps_a_finite_one;
      if (steps.empty() || needed.contains(step) || is_last_finite) kept.insert(step);
      if (is_last_finite) keeps_a_finite_one = true;
      steps.push_back(step);
    }
    for (const std::int64_t step : steps) {
      if (std::ssize(kept) < limit) kept.insert(step);
      if (kept.contains(step)) continue;
      warning_on_failure(warn, [&] {
        clear_leftovers_of(folder_for(output_dir, step));  // Or else a checkpoint that this one replaced could return.
        discard(folder_for(output_dir, step));
      });
    }
  });
}

/// Deletes a checkpoint of ours. Files that someone else put there stay, and the folder with them.
inline void remove_own_files(const std::filesystem::path& folder, const Manifest& manifest, const Warn& warn) {
  if (other_files(folder, manifest).empty()) {
    const std::filesystem::path removed = free_name(folder, removed_suffix);
    move_folder(folder, removed);
    warning_on_failure(warn, [&] { remove_folder(removed); });
    return;
  }
  for (const std::string& name : own_files(manifest)) {
    std::error_code error;
    std::filesystem::remove(folder / name, error);
    if (error) fail_on_file("remove", folder / name, error);
  }
}

}  // namespace torchtally::detail::checkpoints
