#pragma once

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/detail/delivery/growing_file.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/trackers/detail/event_file.hpp"
#include "torchtally/trackers/detail/event_folder.hpp"
#include "torchtally/trackers/detail/event_hparams.hpp"
#include "torchtally/trackers/detail/event_tags.hpp"
#include "torchtally/trackers/detail/series.hpp"
#include "torchtally/trackers/tensorboard.hpp"

namespace torchtally {

TORCHTALLY_INLINE TensorBoardTracker::TensorBoardTracker(TensorBoardOptions options)
    : options_(std::move(options)), tags_(std::in_place) {
  const std::filesystem::path name = options_.run_name;
  if (name.has_root_path() || std::find(name.begin(), name.end(), "..") != name.end()) {
    detail::fail("tensorboard", "run_name must name a folder inside path, got '{}'", detail::printable(name.string()));
  }
}

TORCHTALLY_INLINE Delivery TensorBoardTracker::delivery() const { return detail::file_delivery; }

TORCHTALLY_INLINE nlohmann::json TensorBoardTracker::sync_options() const { return {{"run_name", options_.run_name}}; }

TORCHTALLY_INLINE void TensorBoardTracker::open() {
  namespace events = detail::tfevents;
  const auto path = detail::prepare_path(name(), run(), options_.path, detail::tensorboard_folder_name);
  folder_ = events::own_folder(path / options_.run_name, run());
  has_a_subfolder_ = folder_ != path / "";
  if (run().replay && !run().resumed_step) {
    for (const auto& folder : {folder_, folder_ / "system"}) {
      for (const auto& file : events::event_files(folder)) {
        if (events::is_own(file, run())) std::filesystem::remove(file);
      }
    }
  }
  if (run().resumed_step && !run().replay) events::drop_superseded(folder_, *run().resumed_step, run());
  if (run().resumed_step && run().replay && !file_.path.empty()) {  // The attempt before this one was just closed.
    events::cut_file(file_.path, 0, [](std::int64_t step, double /*time*/) { return step != events::closing_step; });
  } else {
    *tags_ = {};
    for (const auto& file : events::event_files(folder_)) {
      if (events::is_own(file, run())) tags_->recall(file);
    }
  }
  last_step_ = run().resumed_step.value_or(0);
  last_time_ = start_seconds();
  system_file_ = {};
  system_is_written_ = false;

  std::string start = events::version_event(last_time_);
  start += events::restart_event(last_time_, run().resumed_step ? last_step_ + 1 : 0);
  const nlohmann::json parameters = detail::flat_parameters(run());
  events::Message summary;
  events::add_hyperparameters(summary, parameters, last_time_);
  events::add_text(summary, "run/parameters", detail::dump(parameters, 2));
  start += events::summary_event(last_time_, last_step_, summary);
  file_ = {events::new_file(folder_, start, run())};
}

TORCHTALLY_INLINE void TensorBoardTracker::send(std::span<const Record> records) {
  std::string events;
  std::string system_events;
  for (const Record& record : records) {
    const detail::tfevents::Message summary = tags_->summary_of(record);
    last_step_ = record.step;
    last_time_ = detail::in_seconds(detail::timestamp_of(run(), record));
    (record.kind == RecordKind::system ? system_events : events) +=
        detail::tfevents::summary_event(last_time_, detail::distinct_step(run(), record), summary);
  }
  if (!system_events.empty() && !system_is_written_) {
    if (system_file_.path.empty()) {
      const std::string start = detail::tfevents::version_event(start_seconds());
      detail::retried_on_failure(
          [&] { system_file_ = {detail::tfevents::new_file(folder_ / "system", start, run())}; });
    }
    detail::append_whole(system_file_.path, system_events, system_file_.whole_size);
    system_is_written_ = true;  // In case the next append fails, and the batch comes again.
  }
  detail::append_whole(file_.path, events, file_.whole_size);
  system_is_written_ = false;
}

TORCHTALLY_INLINE void TensorBoardTracker::close(RunStatus status) {
  namespace events = detail::tfevents;
  events::Message text;
  events::add_text(text, "run/status", to_string(status));
  events::Message hparams;
  events::add_status(hparams, status, last_time_);
  // TensorBoard takes the first list of columns for all runs, so a run that may lack some keys writes none.
  const std::vector<std::string> scalars = tags_->scalars();
  if (!has_a_subfolder_ && status == RunStatus::finished && !scalars.empty()) {
    events::add_columns(hparams, detail::flat_parameters(run()), scalars);
  }
  const std::string ending = events::summary_event(last_time_, last_step_, text) +
                             events::summary_event(last_time_, events::closing_step, hparams);
  detail::append_whole(file_.path, ending, file_.whole_size);
}

// Each file's first event has this time, so that a record's runtime can be told from its event.
TORCHTALLY_INLINE double TensorBoardTracker::start_seconds() const {
  return detail::in_seconds(detail::unix_milliseconds(run().start_time));
}

}  // namespace torchtally
