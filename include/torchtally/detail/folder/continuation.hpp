#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "torchtally/detail/folder/clearing.hpp"
#include "torchtally/detail/folder/contents.hpp"
#include "torchtally/detail/folder/earlier_attempt.hpp"
#include "torchtally/detail/folder/earlier_media.hpp"

namespace torchtally::detail {

/// Takes the run in a folder back to a saved step. It reads when it is made, and changes nothing before commit().
class Continuation {
 public:
  /// The records from before the save go to `restore`.
  Continuation(std::filesystem::path folder, FolderContents found, std::int64_t step, const ResumePoint& point,
               const std::function<void(const Record&)>& restore)
      : folder_(std::move(folder)),
        found_(std::move(found)),
        step_(step),
        point_(point),
        records_(folder_ / metrics_file_name, step, point,
                 found_.manifest ? found_.manifest->attempts : std::vector<RunManifest::Attempt>{}, restore),
        saves_(read_progress(folder_, found_.manifest.value_or(RunManifest{})).saves) {}

  [[nodiscard]] const std::optional<RunManifest>& earlier_manifest() const { return found_.manifest; }

  /// The seconds of work that all restarts have cost, given what the saved state knows of. Absent without records.
  [[nodiscard]] std::optional<double> lost_time(double known) const {
    const std::optional<double> since = records_.seconds_since_the_save();
    if (!since) return std::nullopt;
    return std::max(known, found_.manifest ? found_.manifest->lost_time : 0) + *since;
  }

  /// Completes `manifest` with what stays of the earlier attempts, and makes the folder fit it. The manifest is written
  /// before anything moves or goes, so a kill at any moment leaves one branch or the other. `saves_by_itself` is for a
  /// loop whose checkpoints torchtally cannot see.
  void commit(RunManifest& manifest, bool saves_by_itself, const checkpoints::Warn& warn) const {
    if (!found_.damage.empty()) warn(found_.damage + "; trackers take this for a new run");
    take_over_history(manifest);
    const std::vector<std::filesystem::path> later = checkpoints_beyond(step_, folder_, found_);
    // Otherwise the later records are of an attempt that died, whose work is lost and is done again.
    const bool goes_back = !later.empty() || (found_.has_finished && records_.last_step() > step_) ||
                           ((saves_by_itself || step_ == 0) && !saves_.empty() && saves_.back() > step_);
    const std::filesystem::path aside = goes_back || records_.has_foreign_lines() ? copy_aside(folder_, found_) : "";
    if (goes_back) share_the_best_with(aside);
    write_manifest(folder_, manifest, Survives::a_power_cut);
    for (const auto& checkpoint : later) checkpoints::move_folder(checkpoint, aside / checkpoint.filename());
    remove_file(folder_ / train_output_file_name);
    remove_file(folder_ / progress_file_name);
    cut_media(folder_, step_, point_);
    records_.cut();
    if (records_.has_foreign_lines()) {
      warn(
          fmt::format("[Run] {} had lines that are not records in UTF-8, and goes on without them; the whole file is "
                      "kept in '{}'",
                      metrics_file_name, printable(aside.string())));
    }
    if (!goes_back) return;
    warn(fmt::format(
        "[Run] the run goes back to step {}; its results and checkpoints from beyond there are kept in '{}'", step_,
        printable(aside.string())));
  }

 private:
  /// The best checkpoint of the old branch may lie before the fork, where the new branch could prune it.
  void share_the_best_with(const std::filesystem::path& aside) const {
    const std::optional<std::int64_t> step = records_.best_step();
    if (!step || *step > step_) return;
    const std::filesystem::path best = checkpoints::folder_for(folder_, *step);
    if (checkpoints::is_on(found_.branch(), best, *step)) copy_checkpoint(best, aside / best.filename());
  }

  /// The last of the manifest's attempts is the one that begins now.
  void take_over_history(RunManifest& manifest) const {
    manifest.attempts.back().first_line = records_.lines();
    manifest.attempts.insert(manifest.attempts.begin(), records_.attempts().begin(), records_.attempts().end());
    manifest.saves = saves_;
    std::erase_if(manifest.saves, [this](std::int64_t step) { return step >= step_; });
    if (step_ > 0) manifest.saves.push_back(step_);
  }

  std::filesystem::path folder_;
  FolderContents found_;
  std::int64_t step_;
  ResumePoint point_;
  EarlierRecords records_;
  std::vector<std::int64_t> saves_;
};

}  // namespace torchtally::detail
