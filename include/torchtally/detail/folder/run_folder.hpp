#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <limits>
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
#include "torchtally/detail/folder/claim.hpp"
#include "torchtally/detail/folder/earlier_attempt.hpp"
#include "torchtally/detail/folder/lock.hpp"
#include "torchtally/detail/folder/manifest.hpp"
#include "torchtally/detail/folder/metrics_file.hpp"
#include "torchtally/detail/folder/secrets.hpp"
#include "torchtally/detail/folder/train_output_file.hpp"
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
    origin_ = std::move(origin);
    lost_time_ = lost_time > 0 ? std::optional{lost_time} : std::nullopt;
  }

  void lock() {
    if (!is_written_ || lock_) return;
    auto lock = std::make_shared<FileLock>();
    lock_folder(args_->output_dir, *lock, *warnings_);
    lock_ = std::move(lock);
  }

  /// The folder stays locked while a copy lives. Null where nothing is locked.
  [[nodiscard]] std::shared_ptr<void> share_lock() const { return lock_; }

  /// Makes the locked folder this run's. The records of an earlier attempt at this run stay, and go to `restore`.
  void claim(const std::function<void(const Record&)>& restore) {
    if (!is_written_) return;
    const std::filesystem::path& folder = args_->output_dir;
    std::optional<RunManifest> manifest;
    std::string damage;
    try {
      manifest = read_manifest(folder);
    } catch (const std::exception& error) {
      damage = error.what();
    }
    std::optional<Occupant> occupant;
    if (manifest) occupant = {manifest->id, manifest->status == RunStatus::finished};
    if (continues_the_run_there(*args_, origin_, occupant)) {
      if (!damage.empty()) warnings_->add(damage + "; trackers take this for a new run");
      earlier_ = std::move(manifest);
      remove_each({folder / train_output_file_name});
      continue_earlier_attempt(restore);
    } else {
      clear_for_a_new_run(*args_, origin_.has_value());
    }
    File::append_to(folder / metrics_file_name).close();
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
    info_.warn = [warnings = warnings_](const std::string& message) { warnings->add(message); };
    // The program may change its working folder.
    if (!args_->output_dir.empty()) info_.args.output_dir = std::filesystem::absolute(args_->output_dir);
  }

  /// Flags that `torchtally sync` applies again.
  void note_monitor(nlohmann::json flags) { monitors_.push_back(std::move(flags)); }

  /// Where this run's records go: metrics.jsonl, and then each tracker under a name and an id of its own.
  std::vector<Destination> open(const std::vector<std::shared_ptr<Tracker>>& trackers,
                                const std::function<nlohmann::json()>& machine, std::optional<std::int64_t> max_steps) {
    if (!is_written_ && trackers.empty()) return {};
    RunManifest manifest = manifest_of_this_attempt();
    info_.id = manifest.id;
    info_.creation_time = from_unix_milliseconds(manifest.creation_time);
    std::vector<Destination> destinations = name_each(trackers);
    if (!is_written_) return destinations;
    for (const Destination& each : destinations) manifest.trackers[each.name] = each.tracker->sync_options();
    metrics_ = std::make_shared<MetricsFile>(std::move(manifest), machine(), max_steps);
    destinations.insert(destinations.begin(), {metrics_, metrics_->name(), info_, /*gets_everything=*/true});
    return destinations;
  }

  /// Empty before open(), and where nothing is written or tracked.
  [[nodiscard]] const std::string& run_id() const { return info_.id; }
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
    metrics_.reset();
    lock_.reset();
  }

 private:
  void continue_earlier_attempt(const std::function<void(const Record&)>& restore) {
    if (!origin_) {  // It starts over, so every record is superseded.
      info_.resumed_step = 0;
      info_.resume_point = {.time = -std::numeric_limits<double>::infinity(), .train_records = 0, .eval_records = 0};
    }
    const auto since_the_save =
        read_earlier_attempt(args_->output_dir, *info_.resumed_step, info_.resume_point, restore);
    if (since_the_save)
      lost_time_ = std::max(lost_time_.value_or(0), earlier_ ? earlier_->lost_time : 0) + *since_the_save;
  }

  /// A run keeps the id that its folder holds. Without a folder, it keeps the id in its saved state.
  [[nodiscard]] RunManifest manifest_of_this_attempt() const {
    const bool has_saved_id = !is_written_ && origin_ && !origin_->run_id.empty();
    RunManifest manifest = earlier_.value_or(RunManifest{.id = has_saved_id ? origin_->run_id : random_id(),
                                                         .creation_time = unix_milliseconds(info_.start_time)});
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
  std::shared_ptr<FileLock> lock_;
  std::optional<SavedOrigin> origin_;
  std::optional<RunManifest> earlier_;  // That of the attempt which this one continues.
  std::optional<double> lost_time_ = 0.0;
  RunInfo info_;
  std::vector<nlohmann::json> monitors_;
  std::shared_ptr<MetricsFile> metrics_;
};

}  // namespace torchtally::detail
