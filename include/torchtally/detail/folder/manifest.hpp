#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "torchtally/core/json.hpp"
#include "torchtally/core/tracker.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/folder/names.hpp"
#include "torchtally/detail/folder/output_folder.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/detail/support/json.hpp"

namespace torchtally::detail {

inline std::string random_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}", random(), random(), random());
}

inline bool is_run_id(const std::string& id) {
  return id.size() == 24 && id.find_first_not_of("0123456789abcdef") == std::string::npos;
}

/// The name and the id for a tracker that comes after `earlier` others of its name.
inline std::string name_for_tracker(const std::string& name, unsigned long earlier) {
  return earlier == 0 ? name : fmt::format("{}_{}", name, earlier + 1);
}
inline std::string id_for_tracker(const std::string& id, unsigned long earlier) {
  return fmt::format("{}{:04x}", id.substr(0, 20), (std::stoul(id.substr(20), nullptr, 16) + earlier) & 0xFFFFU);
}

/// run_manifest.json: what a resume and the torchtally command need beside metrics.jsonl. Times are Unix milliseconds.
struct RunManifest {
  static constexpr int format = 1;

  /// The stretch of metrics.jsonl that one process wrote.
  struct Attempt {
    /// Counted from 0.
    std::int64_t first_line = 0;
    std::int64_t start_time = 0;
    std::optional<std::int64_t> resumed_step{};
  };

  std::string id{};
  std::int64_t creation_time = 0;
  /// Absent while the run goes on, and after its process died.
  std::optional<RunStatus> status{};
  nlohmann::json parameters = nlohmann::json::object();
  nlohmann::json metadata = nlohmann::json::object();
  /// Each tracker's sync_options(), by its name.
  nlohmann::json trackers = nlohmann::json::object();
  std::vector<Attempt> attempts{};
  /// Seconds, over all restarts. A checkpoint knows only those before it.
  double lost_time = 0;
  /// The flags of each Monitor, which `torchtally sync` applies again.
  std::vector<nlohmann::json> monitors{};
  /// That of the last attempt.
  nlohmann::json machine = nlohmann::json::object();
  /// These two are as of the last attempt's beginning or end. See RunProgress.
  std::optional<std::int64_t> max_steps{};
  std::vector<std::int64_t> saves{};
};

inline void write_manifest(const std::filesystem::path& folder, const RunManifest& run) {
  nlohmann::json json{{"format", RunManifest::format},      {"id", run.id},
                      {"creation_time", run.creation_time}, {"status", run.status ? to_string(*run.status) : "running"},
                      {"parameters", run.parameters},       {"metadata", run.metadata},
                      {"trackers", run.trackers},           {"attempts", nlohmann::json::array()}};
  if (!run.monitors.empty()) json["monitors"] = run.monitors;
  if (run.lost_time > 0) json["lost_time"] = run.lost_time;
  if (!run.machine.empty()) json["machine"] = run.machine;
  if (run.max_steps) json["max_steps"] = *run.max_steps;
  if (!run.saves.empty()) json["saves"] = run.saves;
  for (const RunManifest::Attempt& attempt : run.attempts) {
    nlohmann::json stored{{"first_line", attempt.first_line}, {"start_time", attempt.start_time}};
    if (attempt.resumed_step) stored["resumed_step"] = *attempt.resumed_step;
    json["attempts"].push_back(std::move(stored));
  }
  replace_file(folder / manifest_file_name, [&](File& file) { file.write(dump(json, 2) + '\n'); });
}

/// Throws a std::exception that says what is wrong.
inline RunManifest manifest_from_json(const nlohmann::json& json) {
  const auto require = [](bool holds, const std::string& problem) {
    if (!holds) throw InputError{problem};
  };
  const auto time_in = [&](const nlohmann::json& object, const char* key) {
    constexpr std::int64_t year_2200 = 7'258'118'400'000;
    const auto time = count_from_json(object.at(key));
    require(time < year_2200, fmt::format("{} must be in Unix milliseconds, got {}", key, time));
    return time;
  };
  const auto object_at = [&](const char* key) {
    require(json.at(key).is_object(), fmt::format("{} must be an object", key));
    return json.at(key);
  };
  const std::int64_t format = count_from_json(json.at("format"));
  require(format == RunManifest::format,
          fmt::format("it has format {}, and this version reads format {}", format, RunManifest::format));
  RunManifest run{.id = json.at("id").get<std::string>(),
                  .creation_time = time_in(json, "creation_time"),
                  .parameters = object_at("parameters"),
                  .metadata = object_at("metadata"),
                  .trackers = object_at("trackers")};
  require(is_run_id(run.id), "id must be 24 hexadecimal digits");
  if (json.contains("monitors")) json.at("monitors").get_to(run.monitors);
  if (json.contains("machine")) run.machine = object_at("machine");
  if (json.contains("max_steps")) run.max_steps = count_from_json(json.at("max_steps"));
  if (json.contains("saves")) {
    for (const nlohmann::json& step : json.at("saves")) run.saves.push_back(count_from_json(step));
  }
  run.lost_time = json.value("lost_time", 0.0);
  require(run.lost_time >= 0, "lost_time must be at least 0");
  for (const RunStatus status : {RunStatus::finished, RunStatus::failed, RunStatus::killed}) {
    if (json.at("status").get<std::string>() == to_string(status)) run.status = status;
  }
  for (const nlohmann::json& attempt : json.at("attempts")) {
    run.attempts.push_back({count_from_json(attempt.at("first_line")), time_in(attempt, "start_time")});
    if (attempt.contains("resumed_step"))
      run.attempts.back().resumed_step = count_from_json(attempt.at("resumed_step"));
  }
  require(!run.attempts.empty(), "attempts must not be empty");
  return run;
}

/// One of the small files that only a run writes. Throws a std::exception that says what is wrong.
inline nlohmann::json read_own_json(const std::filesystem::path& path) {
  std::ifstream file{path, std::ios::binary};
  if (!file) fail_on_file("read", path, {errno, std::generic_category()});
  const auto limit_depth = [](int depth, nlohmann::json::parse_event_t, const nlohmann::json&) {
    constexpr int deepest = 200;
    if (depth > deepest) throw InputError{fmt::format("it nests deeper than the limit of {} levels", deepest)};
    return true;
  };
  return nlohmann::json::parse(file, limit_depth);
}

/// Nothing if the folder has none. A damaged one is an InputError.
inline std::optional<RunManifest> read_manifest(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / manifest_file_name;
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) return std::nullopt;
  try {
    return manifest_from_json(read_own_json(path));
  } catch (const IoError&) {
    throw;
  } catch (const std::exception& error) {
    fail("torchtally", "cannot use '{}': {}", printable(path.string()), printable(error.what()));
  }
}

}  // namespace torchtally::detail
