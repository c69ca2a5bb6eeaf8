#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "torchtally/core/json.hpp"
#include "torchtally/core/tracker.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/folder/names.hpp"
#include "torchtally/detail/formats/branch.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/stored_json.hpp"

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
  /// What the records follow. Unknown in a folder of torchtally 0.1.0; see branch_of().
  Branch branch{};
};

/// Without a branch of its own, a run holds what bears its id, and whatever it first resumed from.
inline Branch branch_of(const RunManifest& run) {
  if (run.branch.is_known()) return run.branch;
  const std::optional<std::int64_t> first = run.attempts.front().resumed_step;
  return first ? Branch{}.continued_by("").continued_by(run.id, *first) : Branch{}.continued_by(run.id);
}

inline void write_manifest(const std::filesystem::path& folder, const RunManifest& run,
                           Survives survives = Survives::a_crash) {
  nlohmann::json json{{"format", RunManifest::format},      {"id", run.id},
                      {"creation_time", run.creation_time}, {"status", run.status ? to_string(*run.status) : "running"},
                      {"parameters", run.parameters},       {"metadata", run.metadata},
                      {"trackers", run.trackers},           {"attempts", nlohmann::json::array()}};
  if (!run.monitors.empty()) json["monitors"] = run.monitors;
  if (run.lost_time > 0) json["lost_time"] = run.lost_time;
  if (!run.machine.empty()) json["machine"] = run.machine;
  if (run.max_steps) json["max_steps"] = *run.max_steps;
  if (!run.saves.empty()) json["saves"] = run.saves;
  if (run.branch.is_known()) json["branch"] = run.branch.to_json();
  for (const RunManifest::Attempt& attempt : run.attempts) {
    nlohmann::json stored{{"first_line", attempt.first_line}, {"start_time", attempt.start_time}};
    if (attempt.resumed_step) stored["resumed_step"] = *attempt.resumed_step;
    json["attempts"].push_back(std::move(stored));
  }
  replace_file(folder / manifest_file_name, [&](File& file) { file.write(dump(json, 2) + '\n'); }, survives);
}

/// A fault is a DamagedField.
inline RunManifest manifest_from_json(const nlohmann::json& json) {
  using Field = Stored<nlohmann::json>;
  const auto time_at = [](const Field& field) {
    constexpr std::int64_t year_2200 = 7'258'118'400'000;
    const auto time = field.as<std::int64_t>();
    field.require(time < year_2200, "Unix milliseconds");
    return time;
  };
  const Field stored{json};
  if (const auto format = stored["format"].as<std::int64_t>(); format != RunManifest::format) {
    throw DamagedField{fmt::format("it has format {}, and this version reads format {}", format, RunManifest::format)};
  }
  RunManifest run{.id = stored["id"].as<std::string>(),
                  .creation_time = time_at(stored["creation_time"]),
                  .parameters = stored["parameters"].object(),
                  .metadata = stored["metadata"].object(),
                  .trackers = stored["trackers"].object(),
                  .lost_time = stored["lost_time"].value_or(0.0),
                  .max_steps = stored["max_steps"].as_total(),
                  .branch = Branch::from_json(stored["branch"])};
  stored["id"].require(is_run_id(run.id), "24 hexadecimal digits");
  stored["lost_time"].require(run.lost_time >= 0, "a number of at least 0");
  if (stored["machine"].is_present()) run.machine = stored["machine"].object();
  for (const Field& monitor : stored["monitors"].items()) run.monitors.push_back(monitor.json());
  for (const Field& step : stored["saves"].items()) run.saves.push_back(step.as<std::int64_t>());
  for (const RunStatus status : {RunStatus::finished, RunStatus::failed, RunStatus::killed}) {
    if (stored["status"].as<std::string>() == to_string(status)) run.status = status;
  }
  for (const Field& attempt : stored["attempts"].items()) {
    run.attempts.push_back({attempt["first_line"].as<std::int64_t>(), time_at(attempt["start_time"]),
                            attempt["resumed_step"].as<std::optional<std::int64_t>>()});
  }
  stored["attempts"].require(!run.attempts.empty(), "at least one attempt");
  return run;
}

/// Nothing if the folder has none. A damaged one is an InputError.
inline std::optional<RunManifest> read_manifest(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / manifest_file_name;
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) return std::nullopt;
  try {
    return manifest_from_json(read_stored_json(path));
  } catch (const DamagedField& error) {
    fail("torchtally", "cannot use '{}': {}", printable(path.string()), error.what());
  }
}

/// For a reader that can do without it: a damaged manifest counts as none.
inline std::optional<RunManifest> usable_manifest(const std::filesystem::path& folder) {
  try {
    return read_manifest(folder);
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace torchtally::detail
