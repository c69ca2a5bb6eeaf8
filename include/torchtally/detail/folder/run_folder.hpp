#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/json.hpp"
#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/delivery/destination.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/folder/claim.hpp"
#include "torchtally/detail/folder/continuation.hpp"
#include "torchtally/detail/folder/lock.hpp"
#include "torchtally/detail/folder/manifest.hpp"
#include "torchtally/detail/folder/metrics_file.hpp"
#include "torchtally/detail/folder/secrets.hpp"
#include "torchtally/detail/folder/train_output_file.hpp"
#include "torchtally/detail/support/arguments.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/os/files.hpp"
#include "torchtally/detail/support/warnings.hpp"

namespace torchtally::detail {

/// The one owner of a run's output folder, and of the identity that the run has there and with its trackers. It locks
/// the folder, claims it, opens it for records and finishes it. On a rank that writes nothing, it keeps the identity.
class RunFolder {
 public:
  RunFolder(const TrainingArguments& args, bool is_first_rank, std::shared_ptr<Warnings> warnings)
      : args_(&args), is_written_(is_first_rank && !args.output_dir.empty()), warnings_(std::move(warnings)) {}

  /// Before claim(): the run continues from a saved state. `lost_time` is what that state knows of.
  void resume(SavedOrigin origin, double lost_time) {
    info_.resumed_step = origin.step;
    info_.resume_point = origin.point;
    branch_ = origin.branch;
    origin_ = std::move(origin);
    lost_time_ = lost_time > 0 ? std::optional{lost_time} : std::nullopt;
  }

  /// output_dir as an absolute path. It is fixed at the first call, as the program may change its working folder.
  [[nodiscard]] const std::filesystem::path& path() {
    if (path_.empty() && !args_->output_dir.empty()) path_ = std::filesystem::absolute(args_->output_dir);
    return path_;
  }

  /// Before claim(): torchtally's own checkpoints go into this folder.
  void expect_checkpoints() { expects_checkpoints_ = true; }
  [[nodiscard]] bool expects_checkpoints() const { return expects_checkpoints_; }

  void lock() {
    if (path().empty() || !is_written_ || lock_) return;
    auto lock = std::make_shared<FileLock>();
    lock_folder(path_, *lock, *warnings_);
    lock_ = std::move(lock);
  }

  /// The folder stays locked while a copy lives. Null where nothing is locked.
  [[nodiscard]] std::shared_ptr<void> share_lock() const { return lock_; }

  /// Makes the locked folder this run's, or throws before anything has changed. The records of an earlier attempt at
  /// this run go to `restore`. That attempt's files stay as they are until open(), as the resume may yet be refused.
  void claim(const std::function<void(const Record&)>& restore) {
    if (!is_written_) return;
    FolderContents found = contents_of(path_);
    const bool continues = continues_the_run_there(*args_, origin_, found);
    if (expects_checkpoints_) check_renames();
    branch_ = branch_.continued_by(random_id(), origin_ ? origin_->step : 0);
    if (continues) {
      continue_earlier_attempt(std::move(found), restore);
      return;
    }
    clear_for_a_new_run(path_, found, /*with_checkpoints=*/!origin_ && !args_->resume_from_checkpoint, warner());
    File::append_to(path_ / metrics_file_name).close();
  }

  /// For a run that fails. An attempt that has not yet taken over from an earlier one leaves no trace.
  void withdraw() {
    if (!continuation_) return;
    continuation_.reset();
    is_written_ = false;
    has_withdrawn_ = true;
  }

  /// The run's clock starts, and shows `runtime` seconds from earlier attempts.
  void start(nlohmann::json metadata, double runtime) {
    const auto began =
        std::chrono::system_clock::now() -
        std::chrono::duration_cast<std::chrono::system_clock::duration>(std::chrono::duration<double>{runtime});
    info_.start_time = from_unix_milliseconds(unix_milliseconds(began));
    info_.args = *args_;
    info_.parameters = *args_;
    info_.metadata = std::move(metadata);
    secrets::make_shareable(info_.metadata);
    info_.warn = warner();
    info_.args.output_dir = path();
  }

  /// Flags that `torchtally sync` applies again.
  void note_monitor(nlohmann::json flags) { monitors_.push_back(std::move(flags)); }

  /// Where this run's records go: metrics.jsonl, and then each tracker under a name and an id of its own.
  std::vector<Destination> open(const std::vector<std::shared_ptr<Tracker>>& trackers,
                                const std::function<nlohmann::json()>& machine, std::optional<std::int64_t> max_steps) {
    if (has_withdrawn_ || (!is_written_ && trackers.empty())) return {};
    RunManifest manifest = manifest_of_this_attempt();
    info_.id = manifest.id;
    info_.creation_time = from_unix_milliseconds(manifest.creation_time);
    std::vector<Destination> destinations = name_each(trackers);
    if (!is_written_) return destinations;
    for (const Destination& each : destinations) manifest.trackers[each.name] = each.tracker->sync_options();
    manifest.machine = machine();
    manifest.max_steps = max_steps;
    if (continuation_) continuation_->commit(manifest, !expects_checkpoints_, warner());
    continuation_.reset();
    metrics_ = std::make_shared<MetricsFile>(std::move(manifest));
    destinations.insert(destinations.begin(), {metrics_, metrics_->name(), info_, /*gets_everything=*/true});
    return destinations;
  }

  /// Empty before open(), and where nothing is written or tracked.
  [[nodiscard]] const std::string& run_id() const { return info_.id; }
  /// The attempts that led here, with this one from claim() on.
  [[nodiscard]] const Branch& branch() const { return branch_; }
  /// The seconds of work that restarts have cost. Absent after a resume with no records to tell it from.
  [[nodiscard]] std::optional<double> lost_time() const { return lost_time_; }

  /// These two keep run_progress.json up to date.
  void note_save(std::int64_t step) const {
    if (metrics_) metrics_->note_save(step);
  }
  void note_figures(const TrainOutput& figures, std::optional<std::int64_t> max_steps) const {
    if (metrics_) metrics_->note_figures(to_json_without_history(figures), max_steps);
  }

  /// A function for any thread, which has the records written so far survive a power cut.
  [[nodiscard]] std::function<void()> syncer() const {
    if (!metrics_) return [] {};
    return [folder = info_.args.output_dir, warn = info_.warn] { MetricsFile::sync(folder, warn); };
  }

  void write_output(const TrainOutput& output) const {
    try {
      if (is_written_) write_train_output(output, info_.args.output_dir / train_output_file_name);
    } catch (const IoError& error) {  // The caller still gets the figures, and a trained model.
      warnings_->add(error.what());
    }
  }

  void release() noexcept {
    if (lock_) LoadedFiles::forget_those_in(path_);
    metrics_.reset();
    lock_.reset();
  }

 private:
  [[nodiscard]] checkpoints::Warn warner() const {
    return [warnings = warnings_](const std::string& message) { warnings->add(message); };
  }

  /// A run that only a signal or a callback could make save may do without.
  void check_renames() const {
    try {
      checkpoints::require_renames_in(path_);
    } catch (const InputError& error) {
      if (saves_regularly(*args_) || keeps_the_best(*args_)) throw;
      warnings_->add(error.what());
    }
  }

  void continue_earlier_attempt(FolderContents found, const std::function<void(const Record&)>& restore) {
    if (!origin_) {  // It starts over, so every record is superseded.
      info_.resumed_step = 0;
      info_.resume_point = {.time = -infinity(), .train_records = 0, .eval_records = 0};
    }
    continuation_.emplace(path_, std::move(found), info_.resumed_step.value_or(0), info_.resume_point, restore);
    if (const auto lost = continuation_->lost_time(lost_time_.value_or(0))) lost_time_ = lost;
  }

  /// A run keeps the id that its folder holds. Without a folder, it keeps the id in its saved state.
  [[nodiscard]] RunManifest manifest_of_this_attempt() const {
    const bool has_saved_id = !is_written_ && origin_ && !origin_->run_id.empty();
    const std::int64_t now = unix_milliseconds(info_.start_time);
    RunManifest manifest{.id = has_saved_id ? origin_->run_id : random_id(), .creation_time = now};
    if (continuation_) manifest = continuation_->earlier_manifest().value_or(manifest);
    manifest.attempts = {{0, now, info_.resumed_step}};
    manifest.branch = branch_;
    manifest.status.reset();
    manifest.parameters = info_.parameters;
    manifest.metadata = info_.metadata;
    manifest.lost_time = lost_time_.value_or(0);
    manifest.monitors = monitors_;
    return manifest;
  }

  [[nodiscard]] std::vector<Destination> name_each(const std::vector<std::shared_ptr<Tracker>>& trackers) const {
    std::vector<Destination> destinations;
    std::set<const Tracker*> seen;
    std::map<std::string, unsigned long> count_by_name;
    for (const auto& tracker : trackers) {
      if (!seen.insert(tracker.get()).second) continue;
      const unsigned long earlier = count_by_name[tracker->name()]++;
      destinations.push_back({tracker, name_for_tracker(tracker->name(), earlier), info_});
      destinations.back().run.id = id_for_tracker(info_.id, earlier);
    }
    return destinations;
  }

  const TrainingArguments* args_;
  bool is_written_;
  std::shared_ptr<Warnings> warnings_;
  std::filesystem::path path_;
  bool expects_checkpoints_ = false;
  std::shared_ptr<FileLock> lock_;
  std::optional<SavedOrigin> origin_;
  Branch branch_;
  std::optional<Continuation> continuation_;  // From claim() to open().
  bool has_withdrawn_ = false;
  std::optional<double> lost_time_ = 0.0;
  RunInfo info_;
  std::vector<nlohmann::json> monitors_;
  std::shared_ptr<MetricsFile> metrics_;
};

}  // namespace torchtally::detail
