#pragma once

// Which event files in a folder belong to a run, and where its next file goes.

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/core/resume_point.hpp"
#include "torchtally/core/tracker.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/trackers/detail/event_cut.hpp"

namespace torchtally::detail::tfevents {

inline constexpr std::string_view file_prefix = "events.out.tfevents.";

inline std::vector<std::filesystem::path> event_files(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator{folder, missing}) {
    if (entry.path().filename().string().starts_with(file_prefix)) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

inline bool is_own(const std::filesystem::path& file, const RunInfo& run) {
  return file.string().ends_with("." + run.id);
}

/// A folder is one run to TensorBoard. Where it holds another, this one takes a subfolder.
inline std::filesystem::path own_folder(const std::filesystem::path& folder, const RunInfo& run) {
  const auto files = event_files(folder);
  const bool is_free = files.empty() || run.resumed_step ||
                       std::ranges::any_of(files, [&](const auto& file) { return is_own(file, run); });
  return is_free && !std::filesystem::exists(folder / ("run-" + run.id)) ? folder : folder / ("run-" + run.id);
}

/// Files are read in the order of their names, so the new one must sort last even if the clock went back.
inline std::filesystem::path new_file(const std::filesystem::path& folder, std::string_view start, const RunInfo& run) {
  std::int64_t seconds = unix_milliseconds(std::chrono::system_clock::now()) / 1000;
  for (const auto& file : event_files(folder)) {
    const std::string digits = file.filename().string().substr(file_prefix.size(), 10);
    std::int64_t earlier = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), earlier);
    seconds = std::max(seconds, earlier + 1);
  }
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail_on_file("create", folder, error);
  const std::filesystem::path path = folder / fmt::format("{}{:010}.{}", file_prefix, seconds, run.id);
  try {
    auto file = File::overwrite(path);
    file.write(start);
    file.close();
  } catch (const IoError&) {
    std::filesystem::remove(path, error);
    throw;
  }
  return path;
}

/// Cuts the files of a resumed run back to its save.
inline void drop_superseded(const std::filesystem::path& folder, std::int64_t resumed_step, const RunInfo& run) {
  constexpr double rounding = 0.0006;  // Events have whole milliseconds.
  const ResumePoint& point = run.resume_point;
  std::int64_t records_left = point.train_records + point.eval_records;
  const auto in_time = [&](std::int64_t /*step*/, double time) { return time <= point.time + rounding; };
  const auto before_the_save = [&](std::int64_t step, double time) {
    return step < resumed_step || (step == resumed_step && in_time(step, time) && records_left-- > 0);
  };
  try {
    for (const auto& file : event_files(folder)) {
      if (is_own(file, run)) cut_file(file, 3, before_the_save);
    }
    for (const auto& file : event_files(folder / "system")) {
      if (is_own(file, run)) cut_file(file, 1, in_time);
    }
  } catch (const IoError& error) {  // The restart event still hides the later steps.
    run.warn(error.what());
  }
}

}  // namespace torchtally::detail::tfevents
