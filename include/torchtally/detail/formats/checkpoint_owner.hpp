#pragma once

// Whose a checkpoint is, and which of the files in its folder belong to it. No tensor is read here.

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "torchtally/detail/formats/branch.hpp"
#include "torchtally/detail/formats/checkpoint_manifest.hpp"
#include "torchtally/detail/formats/checkpoint_names.hpp"
#include "torchtally/detail/formats/checkpoint_state.hpp"

namespace torchtally::detail::checkpoints {

/// An empty file in a checkpoint that failed its checksums, which prune() could not tell without reading it all. With
/// a rename in its place, a folder of only corrupt checkpoints would look empty, and the run would start afresh.
inline constexpr std::string_view corrupt_marker = "CORRUPT";

/// Nothing unless the folder has a sound manifest of ours.
inline std::optional<Manifest> manifest_if_ours(const std::filesystem::path& folder) {
  try {
    return read_manifest(folder);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// The attempt that wrote a checkpoint. Empty if that cannot be told.
inline std::string attempt_of(const std::filesystem::path& folder, const Manifest& manifest) {
  if (!manifest.label.attempt.empty() || !manifest.files.contains(std::string{state_name})) {
    return manifest.label.attempt;
  }
  try {
    const nlohmann::json state = read_state(folder);
    return Stored{state}["run/run_id"].value_or(std::string{});
  } catch (const InputError&) {
    return "";
  }
}

/// Whether a folder is a checkpoint of ours that lies on `branch`.
inline bool is_on(const Branch& branch, const std::filesystem::path& folder, std::int64_t step) {
  const std::optional<Manifest> manifest = manifest_if_ours(folder);
  return manifest && branch.holds(attempt_of(folder, *manifest), step);
}

/// Whether nothing is known to be wrong with a checkpoint, from its manifest and its files' sizes.
inline bool seems_good(const std::filesystem::path& folder) {
  try {
    check_sizes(folder);
  } catch (const InputError&) {
    return false;
  }
  return !is_taken(folder / corrupt_marker);
}

/// Whether a folder is, or once was, a checkpoint of ours, however damaged it is now.
inline bool resembles_ours(const std::filesystem::path& folder) {
  std::error_code ignored;
  return std::filesystem::exists(folder / manifest_name, ignored) ||
         std::filesystem::exists(folder / state_name, ignored);
}

/// The manifest comes first: without it, what is left is no checkpoint.
inline std::vector<std::string> own_files(const Manifest& manifest) {
  std::vector<std::string> names{std::string{manifest_name}, std::string{corrupt_marker}};
  for (const auto& [name, file] : manifest.files) names.push_back(name);
  names.insert(names.end(), manifest.label.added.begin(), manifest.label.added.end());
  return names;
}

/// The files that someone else has put into a checkpoint's folder.
inline std::vector<std::string> other_files(const std::filesystem::path& folder, const Manifest& manifest) {
  const std::vector<std::string> listed = own_files(manifest);
  const std::set<std::string> own{listed.begin(), listed.end()};
  std::vector<std::string> others;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry{folder, error}, end; !error && entry != end;
       entry.increment(error)) {
    std::string name = entry->path().lexically_relative(folder).generic_string();
    const bool is_folder = entry->symlink_status().type() == std::filesystem::file_type::directory;
    if (!is_folder && !own.contains(name)) others.push_back(std::move(name));
  }
  if (error) fail_on_file("list", folder, error);
  std::ranges::sort(others);
  return others;
}

/// Makes the files that on_save has just written part of the checkpoint, so that they go when it goes.
inline void adopt_added_files(const std::filesystem::path& folder) {
  std::optional<Manifest> manifest = manifest_if_ours(folder);
  if (!manifest) return;
  std::vector<std::string> added = other_files(folder, *manifest);
  std::erase_if(added, [](const std::string& name) { return !is_listable(name); });
  if (added.empty()) return;
  manifest->label.added = std::move(added);
  const std::string text = encode_manifest(*manifest);
  if (std::ssize(text) > max_manifest_bytes) return;
  replace_file(folder / manifest_name, [&](File& file) { file.write(text); }, Survives::a_power_cut);
}

}  // namespace torchtally::detail::checkpoints
