#pragma once

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/detail/delivery/growing_file.hpp"
#include "torchtally/detail/face/batch_tracker.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/trackers/detail/event_cut.hpp"
#include "torchtally/trackers/detail/event_file.hpp"
#include "torchtally/trackers/detail/series.hpp"

namespace torchtally {

struct TensorBoardOptions {
  /// The folder. Empty: tensorboard/ in output_dir.
  std::filesystem::path path{};
  /// If set, the run gets a folder of this name inside `path`.
  std::string run_name{};
};

/// Writes TensorBoard's event files. System records go to the subfolder `system`.
class TensorBoardTracker : public detail::BatchTracker {
 public:
  explicit TensorBoardTracker(TensorBoardOptions options = {}) : options_(std::move(options)) {
    const std::filesystem::path name = options_.run_name;
    if (name.has_root_path() || std::find(name.begin(), name.end(), "..") != name.end()) {
      detail::fail("tensorboard", "run_name must name a folder inside path, got '{}'",
                   detail::printable(name.string()));
    }
  }

  [[nodiscard]] std::string name() const override { return "tensorboard"; }
  [[nodiscard]] Delivery delivery() const override { return detail::file_delivery; }
  [[nodiscard]] nlohmann::json sync_options() const override { return {{"run_name", options_.run_name}}; }

 private:
  using Message = detail::tfevents::Message;
  static constexpr std::string_view prefix = "events.out.tfevents.";

  void open() override {
    namespace events = detail::tfevents;
    folder_ = own_folder(detail::prepare_path(name(), run(), options_.path, "tensorboard") / options_.run_name);
    if (run().replay && !run().resumed_step) {
      for (const auto& folder : {folder_, folder_ / "system"}) {
        for (const auto& file : event_files(folder)) {
          if (is_own(file)) std::filesystem::remove(file);
        }
      }
    }
    if (run().resumed_step && !run().replay) drop_superseded(*run().resumed_step);
    last_step_ = run().resumed_step.value_or(0);
    last_time_ = start_seconds();
    system_file_.clear();
    system_is_written_ = false;

    std::string start = events::version_event(last_time_);
    start += events::restart_event(last_time_, run().resumed_step ? last_step_ + 1 : 0);
    const nlohmann::json parameters = detail::flat_parameters(run());
    Message summary;
    events::add_hyperparameters(summary, parameters, last_time_);
    events::add_text(summary, "run/parameters", detail::dump(parameters, 2));
    file_ = new_file(folder_, start + events::summary_event(last_time_, last_step_, summary));
  }

  void send(std::span<const Record> records) override {
    std::string events;
    std::string system_events;
    for (const Record& record : records) {
      Message summary;
      for (const auto& [key, value] : record.logs) {
        const std::string tag = detail::series_name(record.kind, key);
        if (const auto number = value.number()) detail::tfevents::add_scalar(summary, tag, *number);
        // A tag keeps the page of its first value, and a key may hold numbers at other times.
        if (const auto text = value.text()) detail::tfevents::add_text(summary, tag + "/text_summary", *text);
      }
      last_step_ = record.step;
      last_time_ = detail::in_seconds(detail::timestamp_of(run(), record));
      (record.kind == RecordKind::system ? system_events : events) +=
          detail::tfevents::summary_event(last_time_, detail::distinct_step(run(), record), summary);
    }
    if (!system_events.empty() && !system_is_written_) {
      if (system_file_.empty()) {
        detail::retried_on_failure(
            [this] { system_file_ = new_file(folder_ / "system", detail::tfevents::version_event(start_seconds())); });
      }
      detail::append_whole(system_file_, system_events, system_file_whole_size_);
      system_is_written_ = true;  // In case the next append fails, and the batch comes again.
    }
    detail::append_whole(file_, events, file_whole_size_);
    system_is_written_ = false;
  }

  void close(RunStatus status) override {
    Message summary;
    detail::tfevents::add_text(summary, "run/status", to_string(status));
    detail::append_whole(file_, detail::tfevents::summary_event(last_time_, last_step_, summary), file_whole_size_);
  }

  /// Each file's first event has this time, so that a record's runtime can be told from its event.
  [[nodiscard]] double start_seconds() const { return detail::in_seconds(detail::unix_milliseconds(run().start_time)); }

  void drop_superseded(std::int64_t resumed_step) const {
    constexpr double rounding = 0.0006;  // Events have whole milliseconds.
    const ResumePoint& point = run().resume_point;
    std::int64_t records_left = point.train_records + point.eval_records;
    const auto in_time = [&](std::int64_t /*step*/, double time) { return time <= point.time + rounding; };
    const auto before_the_save = [&](std::int64_t step, double time) {
      return step < resumed_step || (step == resumed_step && in_time(step, time) && records_left-- > 0);
    };
    try {
      for (const auto& file : event_files(folder_)) {
        if (is_own(file)) detail::tfevents::cut_file(file, 3, before_the_save);
      }
      for (const auto& file : event_files(folder_ / "system")) {
        if (is_own(file)) detail::tfevents::cut_file(file, 1, in_time);
      }
    } catch (const IoError& error) {  // The restart event still hides the later steps.
      run().warn(error.what());
    }
  }

  static std::vector<std::filesystem::path> event_files(const std::filesystem::path& folder) {
    std::vector<std::filesystem::path> files;
    std::error_code missing;
    for (const auto& entry : std::filesystem::directory_iterator{folder, missing}) {
      if (entry.path().filename().string().starts_with(prefix)) files.push_back(entry.path());
    }
    std::ranges::sort(files);
    return files;
  }

  [[nodiscard]] bool is_own(const std::filesystem::path& file) const { return file.string().ends_with("." + run().id); }

  /// A folder is one run to TensorBoard. Where it holds another, this one takes a subfolder.
  [[nodiscard]] std::filesystem::path own_folder(const std::filesystem::path& folder) const {
    const auto files = event_files(folder);
    const bool is_free = files.empty() || run().resumed_step ||
                         std::ranges::any_of(files, [this](const auto& file) { return is_own(file); });
    return is_free && !std::filesystem::exists(folder / ("run-" + run().id)) ? folder : folder / ("run-" + run().id);
  }

  /// Files are read in the order of their names, so the new one must sort last even if the clock went back.
  [[nodiscard]] std::filesystem::path new_file(const std::filesystem::path& folder, std::string_view start) const {
    std::int64_t seconds = detail::unix_milliseconds(std::chrono::system_clock::now()) / 1000;
    for (const auto& file : event_files(folder)) {
      const std::string digits = file.filename().string().substr(prefix.size(), 10);
      std::int64_t earlier = 0;
      std::from_chars(digits.data(), digits.data() + digits.size(), earlier);
      seconds = std::max(seconds, earlier + 1);
    }
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    if (error) detail::fail_on_file("create", folder, error);
    const std::filesystem::path path = folder / fmt::format("{}{:010}.{}", prefix, seconds, run().id);
    try {
      auto file = detail::File::overwrite(path);
      file.write(start);
      file.close();
    } catch (const IoError&) {
      std::filesystem::remove(path, error);
      throw;
    }
    return path;
  }

  TensorBoardOptions options_;
  std::filesystem::path folder_;
  std::filesystem::path file_;
  std::optional<std::uintmax_t> file_whole_size_;
  std::filesystem::path system_file_;
  std::optional<std::uintmax_t> system_file_whole_size_;
  bool system_is_written_ = false;
  std::int64_t last_step_ = 0;
  double last_time_ = 0;
};

}  // namespace torchtally
