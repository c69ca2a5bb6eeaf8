#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/json.hpp"
#include "torchtally/detail/delivery/growing_file.hpp"
#include "torchtally/detail/face/batch_tracker.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/folder/before_the_save.hpp"
#include "torchtally/detail/folder/contents.hpp"
#include "torchtally/detail/folder/manifest.hpp"
#include "torchtally/detail/folder/metrics_line.hpp"
#include "torchtally/detail/folder/names.hpp"
#include "torchtally/detail/folder/progress.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/file.hpp"

namespace torchtally::detail {

/// Writes metrics.jsonl, one flat, strict JSON object a record, and the manifest and progress beside it.
class MetricsFile : public BatchTracker {
 public:
  MetricsFile() = default;
  /// `manifest` tells of the run so far, without the attempt that begins now.
  MetricsFile(RunManifest manifest, nlohmann::json machine, std::optional<std::int64_t> max_steps)
      : manifest_(std::move(manifest)), progress_{max_steps} {
    manifest_.machine = std::move(machine);
  }

  [[nodiscard]] std::string name() const override { return std::string{metrics_file_name}; }
  [[nodiscard]] Delivery delivery() const override { return file_delivery; }

  /// These two are for the training thread. What they bring is written with the next records.
  void note_save(std::int64_t step) {
    const std::scoped_lock lock{mutex_};
    add_mark(progress_.saves, step);
    has_news_ = true;
  }
  void note_figures(nlohmann::json figures, std::optional<std::int64_t> max_steps) {
    const std::scoped_lock lock{mutex_};
    progress_.figures = std::move(figures);
    progress_.max_steps = max_steps;
    has_news_ = true;
  }

  /// From any thread: has what was written so far survive a power cut.
  static void sync(const std::filesystem::path& folder, const std::function<void(const std::string&)>& warn) {
    for (const std::string_view name : {metrics_file_name, manifest_file_name}) {
      if (const std::error_code error = sync_to_disk(folder / name)) {
        warn(fmt::format("[Run] cannot sync '{}': {}", printable((folder / name).string()), error.message()));
      }
    }
  }

 private:
  void open() override {
    file_ = run().args.output_dir / metrics_file_name;
    std::int64_t lines = 0;
    if (run().resumed_step) retried_on_failure([&] { lines = drop_superseded(*run().resumed_step); });
    manifest_.attempts.push_back({lines, unix_milliseconds(run().start_time), run().resumed_step});
    if (run().resumed_step) keep_earlier_saves(*run().resumed_step);
    try {
      store_manifest();
      remove_each({run().args.output_dir / progress_file_name});
    } catch (const IoError& error) {  // It is written again at the end, and the records matter more.
      run().warn(error.what());
    }
  }

  void send(std::span<const Record> records) override {
    std::string lines;
    for (const Record& record : records) (lines += to_json_line(record)) += '\n';
    append_whole(file_, lines, file_whole_size_);
    store_progress();
  }

  void close(RunStatus status) override {
    manifest_.status = status;
    store_manifest();
    // A Run that is destroyed leaves no other figures.
    if (status != RunStatus::failed) remove_each({run().args.output_dir / progress_file_name});
  }

  void store_manifest() {
    std::unique_lock lock{mutex_};
    manifest_.max_steps = progress_.max_steps;
    manifest_.saves = progress_.saves;
    lock.unlock();
    write_manifest(run().args.output_dir, manifest_);
  }

  void store_progress() {
    std::unique_lock lock{mutex_};
    if (!has_news_) return;
    has_news_ = false;
    const RunProgress progress = progress_;
    lock.unlock();
    try {
      write_progress(run().args.output_dir, progress);
    } catch (const IoError& error) {  // The records matter more.
      run().warn(error.what());
    }
  }

  void keep_earlier_saves(std::int64_t resumed_step) {
    std::vector<std::int64_t> saves = read_progress(run().args.output_dir, manifest_).saves;
    while (!saves.empty() && saves.back() >= resumed_step) saves.pop_back();
    if (resumed_step > 0) saves.push_back(resumed_step);
    const std::scoped_lock lock{mutex_};
    for (const std::int64_t step : progress_.saves) add_mark(saves, step);
    progress_.saves = std::move(saves);
  }

  /// Drops what the resumed run will write again, and a torn last line. Returns how many lines are left.
  std::int64_t drop_superseded(std::int64_t step) {
    std::vector<RunManifest::Attempt> attempts;
    std::int64_t lines = 0;
    BeforeTheSave is_before{step, run().resume_point};
    const auto copy = [&](File& kept) {
      std::ifstream old{file_, std::ios::binary};
      if (!old) fail_on_file("read", file_, {errno, std::generic_category()});
      auto next = manifest_.attempts.begin();
      std::string line;
      for (std::int64_t number = 0; std::getline(old, line); ++number) {
        const std::optional<Record> record = record_in(line);
        if (!record || !is_before(to_string(record->kind), record->step, record->time)) continue;
        for (; next != manifest_.attempts.end() && next->first_line <= number; ++next) {
          if (!attempts.empty() && attempts.back().first_line == lines) attempts.pop_back();
          attempts.push_back({lines, next->start_time, next->resumed_step});
        }
        kept.write(line += '\n');
        ++lines;
      }
      if (old.bad()) fail_on_file("read", file_, {errno, std::generic_category()});
    };
    replace_file(file_, copy, Survives::a_power_cut);
    manifest_.attempts = std::move(attempts);
    return lines;
  }

  RunManifest manifest_;
  std::filesystem::path file_;
  std::optional<std::uintmax_t> file_whole_size_;

  std::mutex mutex_;
  RunProgress progress_;
  bool has_news_ = false;
};

}  // namespace torchtally::detail
