#pragma once

// Where a run's W&B log lies, and what `wandb sync` leaves beside it.

#include <fmt/format.h>

#include <array>
#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace torchtally::detail::wandb {

/// `wandb sync` passes over a folder whose name does not begin so.
inline constexpr std::string_view run_folder_prefix = "offline-run-";

/// The place of a log in each subfolder of `folder` that bears an id with this beginning. The file may be missing.
inline std::vector<std::filesystem::path> logs_with_id(const std::filesystem::path& folder, std::string_view start) {
  std::vector<std::filesystem::path> found;
  std::error_code error;
  for (std::filesystem::directory_iterator entry{folder, error}, end; !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    const std::string id = name.substr(name.rfind('-') + 1);
    if (name.starts_with(run_folder_prefix) && id.starts_with(start)) {
      found.push_back(entry->path() / fmt::format("run-{}.wandb", id));
    }
  }
  return found;
}

/// The log that the run has in `folder`, or else a place for one, named as W&B would but in UTC.
inline std::filesystem::path log_file_in(const std::filesystem::path& folder, const std::string& id,
                                         std::chrono::system_clock::time_point began) {
  if (const auto found = logs_with_id(folder, id); !found.empty()) return found.front();
  const auto day = std::chrono::floor<std::chrono::days>(began);
  const std::chrono::year_month_day date{day};
  const std::chrono::hh_mm_ss time{std::chrono::floor<std::chrono::seconds>(began - day)};
  return folder / fmt::format("{0}{1:04}{2:02}{3:02}_{4:02}{5:02}{6:02}-{7}/run-{7}.wandb", run_folder_prefix,
                              static_cast<int>(date.year()), static_cast<unsigned>(date.month()),
                              static_cast<unsigned>(date.day()), time.hours().count(), time.minutes().count(),
                              time.seconds().count(), id);
}

inline std::filesystem::path beside(std::filesystem::path log, std::string_view suffix) { return log += suffix; }

/// For a log that has grown: `wandb sync` passes over one that it has uploaded before.
inline void mark_as_unsynced(const std::filesystem::path& log) {
  std::error_code ignored;
  std::filesystem::remove(beside(log, ".synced"), ignored);
}

/// For a log that was written anew.
inline void forget_uploads(const std::filesystem::path& log) {
  mark_as_unsynced(log);
  std::error_code ignored;
  std::filesystem::remove(beside(log, ".syncstate"), ignored);
}

/// The log, a draft that a kill left, and W&B's notes on the log. Any of them may be missing.
inline std::array<std::filesystem::path, 4> files_of(const std::filesystem::path& log) {
  return {log, beside(log, ".tmp"), beside(log, ".synced"), beside(log, ".syncstate")};
}

}  // namespace torchtally::detail::wandb
