#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "torchtally/detail/folder/manifest.hpp"
#include "torchtally/detail/folder/names.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/stored_json.hpp"

namespace torchtally::detail {

/// Adds to a rising list of steps. A list that grows too long is thinned evenly: no chart could tell them apart.
inline void add_mark(std::vector<std::int64_t>& steps, std::int64_t step) {
  constexpr std::size_t most = 2000;
  if (!steps.empty() && step <= steps.back()) return;
  if (steps.size() >= most) {
    const std::int64_t gap = (step - steps.front()) / std::int64_t{most / 2};
    std::size_t kept = 1;
    for (const std::int64_t each : steps) {
      if (each - steps[kept - 1] > gap) steps[kept++] = each;
    }
    steps.resize(kept);
  }
  steps.push_back(step);
}

/// run_progress.json: what a run that is going, or has died, knows beyond its records. It is apart from the manifest
/// because it is replaced often and never synced.
struct RunProgress {
  std::optional<std::int64_t> max_steps{};
  /// The steps of the checkpoints.
  std::vector<std::int64_t> saves{};
  /// A recent TrainOutput, before any callback has added to it. Null until the first train record.
  nlohmann::json figures{};
};

inline void write_progress(const std::filesystem::path& folder, const RunProgress& progress) {
  nlohmann::json json{{"saves", progress.saves}, {"figures", progress.figures}};
  if (progress.max_steps) json["max_steps"] = *progress.max_steps;
  replace_file(folder / progress_file_name, [&](File& file) { file.write(dump(json) + '\n'); });
}

/// What a manifest holds, brought up to date from the folder. A file that a power cut has damaged counts as none.
inline RunProgress read_progress(const std::filesystem::path& folder, const RunManifest& manifest) {
  RunProgress progress{manifest.max_steps, manifest.saves};
  try {
    const nlohmann::json json = read_stored_json(folder / progress_file_name);
    const Stored stored{json};
    if (stored["max_steps"].is_present()) progress.max_steps = stored["max_steps"].as_total();
    for (const auto& step : stored["saves"].items()) add_mark(progress.saves, step.as<std::int64_t>());
    progress.figures = stored["figures"].json();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
  return progress;
}

}  // namespace torchtally::detail
