#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "torchtally/detail/delivery/growing_file.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/folder/before_the_save.hpp"
#include "torchtally/detail/folder/wandb_files.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/detail/support/os/variables.hpp"
#include "torchtally/detail/support/words.hpp"
#include "torchtally/trackers/detail/series.hpp"
#include "torchtally/trackers/detail/wandb_entries.hpp"
#include "torchtally/trackers/detail/wandb_log.hpp"
#include "torchtally/trackers/wandb.hpp"

namespace torchtally::detail::wandb {

inline std::ptrdiff_t characters_in(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80; });
}

}  // namespace torchtally::detail::wandb

namespace torchtally {

TORCHTALLY_INLINE WandbTracker::WandbTracker(WandbOptions options) : options_(std::move(options)) {
  const auto fill = [](std::string& option, const char* variable) {
    const std::string given = option.empty() ? detail::environment_variable(variable) : option;
    option = detail::without_blanks(given);
  };
  fill(options_.project, "WANDB_PROJECT");
  fill(options_.entity, "WANDB_ENTITY");
  fill(options_.group, "WANDB_RUN_GROUP");
  if (options_.project.empty()) options_.project = "uncategorized";

  constexpr std::string_view forbidden = R"(/\#?%:)";
  const std::string& project = options_.project;
  if (detail::wandb::characters_in(project) > 128 || project.find_first_of(forbidden) != std::string::npos) {
    detail::fail("wandb", "project must have at most 128 characters and none of {}, got '{}'", forbidden,
                 detail::printable(project));
  }
  for (const std::string& tag : options_.tags) {
    if (tag.empty() || detail::wandb::characters_in(tag) > 64) {
      detail::fail("wandb", "each of tags must have 1 to 64 characters, got '{}'", detail::printable(tag));
    }
  }
}

TORCHTALLY_INLINE Delivery WandbTracker::delivery() const { return detail::file_delivery; }

TORCHTALLY_INLINE nlohmann::json WandbTracker::sync_options() const {
  return {{"project", options_.project},
          {"entity", options_.entity},
          {"run_name", options_.run_name},
          {"group", options_.group},
          {"tags", options_.tags}};
}

TORCHTALLY_INLINE void WandbTracker::open() {
  const auto folder = detail::prepare_path(name(), run(), options_.path, detail::wandb_folder_name);
  file_ = detail::wandb::log_file_in(folder, run().id, run().creation_time);
  last_time_ = 0;
  write_anew(/*continues=*/run().resumed_step.has_value());
}

TORCHTALLY_INLINE void WandbTracker::send(std::span<const Record> records) {
  namespace wandb = detail::wandb;
  restore_if_deleted();
  std::vector<std::string> entries;
  std::int64_t rows = rows_;
  for (const Record& record : records) {
    if (wandb::is_a_row(record.kind)) {
      const wandb::Message items = wandb::row_items(run(), record, rows);
      entries.push_back(wandb::history_entry(record, items, rows));
      entries.push_back(wandb::last_values_entry(items));
      ++rows;
    } else {
      const bool is_system = record.kind == RecordKind::system;
      entries.push_back(is_system ? wandb::system_entry(run(), record) : wandb::summary_entry(record));
    }
    last_time_ = record.time;
  }
  append(entries);
  rows_ = rows;
}

TORCHTALLY_INLINE void WandbTracker::close(RunStatus status) {
  restore_if_deleted();
  append({detail::wandb::exit_entry(status, last_time_)});
}

// The log opens with this attempt's settings. If it `continues`, the old log's entries from before the save follow.
TORCHTALLY_INLINE void WandbTracker::write_anew(bool continues) {
  namespace wandb = detail::wandb;
  std::error_code error;
  std::filesystem::create_directories(file_.parent_path(), error);
  if (error) detail::fail_on_file("create", file_.parent_path(), error);
  std::uintmax_t size = wandb::file_start.size();
  rows_ = 0;
  detail::replace_file(file_, [&](detail::File& file) {
    const auto write = [&](std::string_view entry) {
      const std::string bytes = wandb::framed(entry, size);
      file.write(bytes);
      size += bytes.size();
    };
    file.write(wandb::file_start);
    for (const std::string& entry : wandb::opening_entries(run(), options_)) write(entry);
    if (!continues || !std::filesystem::exists(file_)) return;

    detail::BeforeTheSave is_before{*run().resumed_step, run().resume_point};
    bool is_kept = false;
    const bool is_sound = wandb::for_each_entry(file_, [&](std::string_view entry) {
      if (const auto origin = wandb::origin_of(entry)) {
        is_kept = is_before(to_string(origin->kind), origin->step, origin->time);
        if (is_kept && wandb::is_a_row(origin->kind)) ++rows_;
      }
      if (is_kept) write(entry);
    });
    if (!is_sound) warn_of_gap("damaged");
  });
  size_ = size;
  whole_size_.reset();
  wandb::forget_uploads(file_);
}

// W&B's own command deletes the runs that it has uploaded, if asked to.
TORCHTALLY_INLINE void WandbTracker::restore_if_deleted() {
  if (std::error_code error; std::filesystem::exists(file_, error) || error) return;
  detail::retried_on_failure([this] { write_anew(/*continues=*/false); });
  warn_of_gap("deleted");
}

TORCHTALLY_INLINE void WandbTracker::append(const std::vector<std::string>& entries) {
  if (entries.empty()) return;
  std::string bytes;
  for (const std::string& entry : entries) bytes += detail::wandb::framed(entry, size_ + bytes.size());
  detail::append_whole(file_, bytes, whole_size_);
  size_ += bytes.size();
  detail::wandb::mark_as_unsynced(file_);
}

TORCHTALLY_INLINE void WandbTracker::warn_of_gap(const char* cause) const {
  run().warn(fmt::format("[wandb] '{}' was {}, and may lack earlier records; torchtally sync --wandb writes it anew",
                         detail::printable(file_.string()), cause));
}

}  // namespace torchtally
