#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <system_error>

#include "torchtally/core/resume_point.hpp"
#include "torchtally/detail/folder/before_the_save.hpp"
#include "torchtally/detail/folder/metrics_line.hpp"
#include "torchtally/detail/folder/names.hpp"

// What a run that is started again finds in its folder.
namespace torchtally::detail {

/// Hands the records from before the save to `keep`, and gives the seconds from the save to the last record. Absent if
/// the folder has no metrics file.
template <class Keep>
std::optional<double> read_earlier_attempt(const std::filesystem::path& folder, std::int64_t step,
                                           const ResumePoint& point, const Keep& keep) {
  const std::filesystem::path path = folder / metrics_file_name;
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return std::nullopt;
  std::ifstream file{path, std::ios::binary};
  BeforeTheSave is_before{step, point};
  const double saved_at = std::max(point.time, 0.0);
  double last = saved_at;
  bool ended_there = false;  // Then nothing is done again, however long the save took.
  for (std::string line; std::getline(file, line);) {
    const std::optional<Record> record = record_in(line);
    if (!record) continue;
    last = std::max(last, record->time);
    ended_there = ended_there || (record->kind == RecordKind::summary && record->step == step);
    if (is_before(to_string(record->kind), record->step, record->time)) keep(*record);
  }
  return ended_there ? 0 : last - saved_at;
}

}  // namespace torchtally::detail
