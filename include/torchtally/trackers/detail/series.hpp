#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "torchtally/core/tracker.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/folder/own_files.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/trackers/detail/text.hpp"

// What the trackers share: how records become named series of points, and how a run is described.
namespace torchtally::detail {

/// Records of several kinds share a step and keys such as `epoch`, and a tool has one point for a name and a step.
/// So the kind goes before the key, except in train records and where the key says that it is an evaluation's.
inline std::string series_name(RecordKind kind, std::string_view key) {
  const bool is_own =
      kind == RecordKind::train || (kind == RecordKind::eval && (key.starts_with("eval") || key.starts_with("val")));
  return valid_utf8(is_own ? std::string{key} : fmt::format("{}/{}", to_string(kind), key));
}

/// Unix milliseconds. It is the same whenever a record is sent, which lets a server recognise it.
inline std::int64_t timestamp_of(const RunInfo& run, const Record& record) {
  constexpr double century = 100 * 365.25 * 24 * 3600;
  const double seconds = is_finite(record.time) ? std::clamp(record.time, -century, century) : 0;
  return std::max<std::int64_t>(unix_milliseconds(run.start_time) + std::llround(seconds * 1000), 0);
}

/// Many system records share a step, so theirs is the milliseconds since the run first began.
inline std::int64_t distinct_step(const RunInfo& run, const Record& record) {
  if (record.kind != RecordKind::system) return record.step;
  return timestamp_of(run, record) - unix_milliseconds(run.creation_time);
}

inline double in_seconds(std::int64_t milliseconds) { return static_cast<double>(milliseconds) / 1000; }

struct SystemKey {
  std::string name{};
  std::optional<int> gpu{};
};

/// Takes the index out of a key such as gpu_0_power_watts.
inline SystemKey split_system_key(std::string_view key) {
  if (key.starts_with("gpu_")) {
    int gpu = 0;
    const auto [end, error] = std::from_chars(key.data() + 4, key.data() + key.size(), gpu);
    const std::string_view rest = key.substr(static_cast<std::size_t>(end - key.data()));
    if (error == std::errc{} && gpu >= 0 && rest.starts_with('_')) return {fmt::format("gpu{}", rest), gpu};
  }
  return {std::string{key}};
}

/// The tracker's own choice, else the run's name, else its folder's. May be empty.
inline std::string name_of_run(const RunInfo& run, const std::string& chosen) {
  if (!chosen.empty() || !run.args.run_name.empty()) return valid_utf8(chosen.empty() ? run.args.run_name : chosen);
  return valid_utf8((run.args.output_dir / "").lexically_normal().parent_path().filename().string());
}

/// Arguments and metadata as one flat object.
inline nlohmann::json flat_parameters(const RunInfo& run) {
  nlohmann::json flat = nlohmann::json::object();
  flatten_into(flat, run.parameters);
  flatten_into(flat, run.metadata, "metadata.");
  return flat;
}

/// The path that was chosen, else the usual one in output_dir. The folder around it is made.
inline std::filesystem::path prepare_path(std::string_view tracker, const RunInfo& run,
                                          const std::filesystem::path& chosen, std::string_view usual) {
  if (chosen.empty() && run.args.output_dir.empty()) {
    fail(tracker, "it has nowhere to write: set its path, or output_dir in the arguments");
  }
  const auto usual_place = [&] {
    const bool is_a_folder = usual == tensorboard_folder_name || usual == wandb_folder_name;
    return is_a_folder ? run.args.output_dir / usual : place_for(run.args.output_dir, usual);
  };
  const std::filesystem::path path = std::filesystem::absolute(chosen.empty() ? usual_place() : chosen);
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  if (error) fail_on_file("create", path.parent_path(), error);
  return path;
}

}  // namespace torchtally::detail
