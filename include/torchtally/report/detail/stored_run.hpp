#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "torchtally/core/diagnosis.hpp"
#include "torchtally/core/read_train_output.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/folder/names.hpp"
#include "torchtally/detail/folder/progress.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/report/detail/liveness.hpp"
#include "torchtally/report/detail/recovered_output.hpp"

namespace torchtally::detail {

/// A run as its output folder tells it, whether it has ended, is going or has died.
struct StoredRun {
  std::string name{};
  /// Its status is absent unless the run has closed. Its history is the newest records.
  TrainOutput output{};
  bool is_alive = false;
  std::optional<RunManifest> manifest{};
  RunProgress progress{};
  Curves curves{};
  std::vector<std::int64_t> evaluations{};
  /// What a reader should know about files that were damaged, or figures that are not up to date.
  std::vector<std::string> notes{};

  [[nodiscard]] std::string_view status() const {
    if (output.status) return to_string(*output.status);
    return is_alive ? "running" : "died";
  }
};

inline bool has_entry(const std::filesystem::path& folder, std::string_view name) {
  std::error_code error;
  const bool exists = std::filesystem::exists(folder / name, error);
  if (error) fail_on_file("look into", folder, error);
  return exists;
}

inline bool holds_a_run(const std::filesystem::path& folder) {
  return has_entry(folder, metrics_file_name) || has_entry(folder, train_output_file_name) ||
         has_entry(folder, manifest_file_name) || is_locked(folder);
}

/// The output folder that `path` is, or is a file of. Anything else is an InputError.
inline std::filesystem::path run_folder_at(const std::filesystem::path& path) {
  const std::string shown = printable(path.string());
  std::error_code error;
  const auto status = std::filesystem::status(path, error);
  if (status.type() == std::filesystem::file_type::not_found) fail("torchtally", "'{}': no such folder", shown);
  if (error) fail_on_file("look at", path, error);
  if (!std::filesystem::is_directory(status)) {
    const std::string name = path.filename().string();
    if (name != metrics_file_name && name != train_output_file_name && name != manifest_file_name) {
      fail("torchtally", "'{}': expected a run's output folder, got a file", shown);
    }
    return path.has_parent_path() ? path.parent_path() : ".";
  }
  if (holds_a_run(path)) return path;
  std::string hint = "give a run's output_dir";
  std::vector<std::filesystem::path> nearby{path / ".."};
  for (std::filesystem::directory_iterator entry{path, error}, end; !error && entry != end; entry.increment(error)) {
    nearby.push_back(entry->path());
  }
  for (const std::filesystem::path& folder : nearby) {
    if (!std::filesystem::exists(folder / metrics_file_name, error)) continue;
    hint = fmt::format("there is one in '{}'", printable(folder.lexically_normal().string()));
  }
  fail("torchtally", "'{}' holds no run, as it has no {} or {}; {}", shown, metrics_file_name, train_output_file_name,
       hint);
}

inline std::string name_of_folder(const std::filesystem::path& folder) {
  std::error_code ignored;
  std::filesystem::path whole = std::filesystem::absolute(folder, ignored).lexically_normal();
  if (!whole.has_filename()) whole = whole.parent_path();
  return whole.has_filename() ? whole.filename().string() : whole.string();
}

/// A file that cannot be used becomes a note, and then the result is false, as it is where there is no such file.
template <class Read>
bool read_if_usable(StoredRun& run, const std::filesystem::path& folder, std::string_view name, const Read& read) {
  if (!has_entry(folder, name)) return false;
  try {
    read(folder / name);
    return true;
  } catch (const InputError& error) {
    run.notes.push_back("A damaged file is left out: " + cause_of(error));
    return false;
  }
}

inline void recover_output(StoredRun& run, const StoredRecords& records) {
  if (records.summary) {
    run.output = output_from_summary(*records.summary);
    if (!run.manifest) run.output.status = RunStatus::finished;
  } else {
    try {
      if (!run.progress.figures.is_null()) run.output = parse_train_output(dump(run.progress.figures));
    } catch (const InputError& error) {
      run.notes.push_back(fmt::format("{} is damaged, and left out: {}", progress_file_name, cause_of(error)));
    }
    const std::int64_t ledger_step = run.output.global_step;
    catch_up(run.output, records);
    if (run.output.time.total() > 0 && ledger_step < run.output.global_step) {
      run.notes.push_back(fmt::format("The split of time is as of step {}.", format_whole(ledger_step)));
    }
  }
  if (run.manifest) run.output.status = run.manifest->status;
}

/// A TrainOutput alone, as a file holds it.
inline TrainOutput read_closed_output(const std::filesystem::path& path) {
  TrainOutput output = read_train_output(path, WithHistory::no);
  if (!output.status && !output.stop_reason.empty()) {
    output.status = output.stop_reason.starts_with("exception") ? RunStatus::failed : RunStatus::finished;
  }
  return output;
}

/// Reads what can be read. A folder with nothing of a run in it is an InputError.
inline StoredRun read_stored_run(const std::filesystem::path& path) {
  const std::filesystem::path folder = run_folder_at(path);
  StoredRun run{.name = name_of_folder(folder), .is_alive = is_locked(folder)};
  read_if_usable(run, folder, manifest_file_name, [&](const auto& /*file*/) { run.manifest = read_manifest(folder); });
  if (const auto given = run.manifest ? run.manifest->parameters.value("run_name", nlohmann::json{}) : nlohmann::json{};
      given.is_string() && !given.get_ref<const std::string&>().empty()) {
    given.get_to(run.name);
  }
  run.progress = read_progress(folder, run.manifest.value_or(RunManifest{}));
  const bool has_output = read_if_usable(run, folder, train_output_file_name,
                                         [&](const auto& file) { run.output = read_closed_output(file); });
  // A run that has closed has its findings, and only its last records are looked at: one step may have an eval
  // record for each data set.
  const std::size_t newest_per_kind = has_output ? 64 : 20'000;
  StoredRecords records;
  read_if_usable(run, folder, metrics_file_name,
                 [&](const auto& file) { records = read_stored_records(file, newest_per_kind); });
  if (!records.damage.empty()) run.notes.push_back(records.damage);
  if (!run.notes.empty() && !run.manifest && !has_output && records.newest.empty() && !records.summary) {
    fail("torchtally", "'{}' holds no run that can be read. {}", printable(folder.string()), run.notes.back());
  }

  if (!has_output) recover_output(run, records);
  if (!records.summary) add_callback_figures(run.output.metrics, records.curves);
  run.curves = std::move(records.curves);
  run.evaluations = std::move(records.evaluations);
  const std::vector<Record>& history = run.output.log_history = std::move(records.newest);
  if (!has_output) run.output.findings = diagnose(run.output);
  const double time_before = history.size() > 1 ? history[history.size() - 2].time : 0;
  run.is_alive = run.is_alive || seems_alive_without_lock(folder, run.manifest, run.output.train_runtime, time_before);

  if (records.is_cut_off && !run.is_alive) {
    run.notes.push_back(fmt::format("The last line of {} is cut off, and left out.", metrics_file_name));
  }
  if (run.curves.lacks_keys()) {
    run.notes.push_back(fmt::format("Keys past the first {} are left out.", format_whole(Curves::most_keys)));
  }
  return run;
}

}  // namespace torchtally::detail
