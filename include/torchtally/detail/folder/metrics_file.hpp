#pragma once

#include <cstdint>
#include <filesystem>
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
#include "torchtally/detail/folder/clearing.hpp"
#include "torchtally/detail/folder/manifest.hpp"
#include "torchtally/detail/folder/media_file.hpp"
#include "torchtally/detail/folder/metrics_line.hpp"
#include "torchtally/detail/folder/names.hpp"
#include "torchtally/detail/folder/progress.hpp"
#include "torchtally/detail/support/file.hpp"

namespace torchtally::detail {

/// Writes metrics.jsonl, one flat, strict JSON object a record, and the media, manifest and progress beside it.
class MetricsFile : public BatchTracker {
 public:
  /// `manifest` includes the attempt that begins now, and the file has been cut back to where that begins.
  explicit MetricsFile(RunManifest manifest)
      : manifest_(std::move(manifest)), progress_{manifest_.max_steps, manifest_.saves} {}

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
    std::vector files{folder / metrics_file_name, folder / manifest_file_name};
    if (const auto media = place_for(folder, media_file_name); is_there(media)) files.push_back(media);
    for (const std::filesystem::path& file : files) {
      if (const std::error_code error = sync_to_disk(file)) {
        warn(fmt::format("[Run] cannot sync '{}': {}", printable(file.string()), error.message()));
      }
    }
  }

 private:
  void open() override {
    file_ = run().args.output_dir / metrics_file_name;
    try {
      store_manifest();
    } catch (const IoError& error) {  // It is written again at the end, and the records matter more.
      run().warn(error.what());
    }
  }

  void send(std::span<const Record> records) override {
    std::string lines;
    for (const Record& record : records) (lines += to_json_line(record)) += '\n';
    append_whole(file_, lines, file_whole_size_);
    for (const Record& record : records) store_media(record);
    store_progress();
  }

  void store_media(const Record& record) {
    if (media_of(record.logs).empty()) return;
    if (media_file_.empty()) media_file_ = place_for(run().args.output_dir, media_file_name);
    std::string lines;
    for (const auto& item : media_of(record.logs)) (lines += to_media_line(record, *item)) += '\n';
    try {
      append_whole(media_file_, lines, media_whole_size_);
    } catch (const IoError& error) {  // The records matter more, and must not wait for room for these.
      run().warn(fmt::format("{}; some images or histograms are missing from it", error.what()));
    }
  }

  void close(RunStatus status) override {
    manifest_.status = status;
    store_manifest();
    // A Run that is destroyed leaves no other figures.
    if (status != RunStatus::failed) remove_file(run().args.output_dir / progress_file_name);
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

  RunManifest manifest_;
  std::filesystem::path file_;
  std::optional<std::uintmax_t> file_whole_size_;
  std::filesystem::path media_file_;
  std::optional<std::uintmax_t> media_whole_size_;

  std::mutex mutex_;
  RunProgress progress_;
  bool has_news_ = false;
};

}  // namespace torchtally::detail
