#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <system_error>
#include <utility>

#include "torchtally/core/json.hpp"
#include "torchtally/core/resume_point.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/folder/before_the_save.hpp"
#include "torchtally/detail/folder/manifest.hpp"
#include "torchtally/detail/folder/metrics_line.hpp"
#include "torchtally/detail/folder/names.hpp"
#include "torchtally/detail/folder/output_folder.hpp"

// What a run that is started again finds in its folder.
namespace torchtally::detail {

/// A damaged one counts as none; the publisher warns of it.
inline std::optional<RunManifest> usable_manifest(const std::filesystem::path& folder) {
  try {
    return read_manifest(folder);
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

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
    std::optional<Record> record = record_in(line);
    if (!record) continue;
    last = std::max(last, record->time);
    ended_there = ended_there || (record->kind == RecordKind::summary && record->step == step);
    if (is_before(to_string(record->kind), record->step, record->time)) keep(std::move(*record));
  }
  return ended_there ? 0 : last - saved_at;
}

/// Whether a loaded state belongs to the run in output_dir. `checkpoint` and `run_id` may be empty.
inline bool belongs_in_output_dir(const TrainingArguments& args, const std::filesystem::path& checkpoint,
                                  const std::string& run_id) {
  if (!args.resume_from_checkpoint.path.empty()) return resumes_in_place(args);
  if (!checkpoint.empty() && lies_in(checkpoint, args.output_dir)) return true;
  const std::optional<RunManifest> manifest = usable_manifest(args.output_dir);
  if (manifest && !run_id.empty()) return manifest->id == run_id;
  return checkpoint.empty();
}

/// Whether a run with no state to load starts again where an attempt at it was cut short.
inline bool restarts_an_attempt(const TrainingArguments& args) {
  const ResumeFrom& resume = args.resume_from_checkpoint;
  if (!resume.path.empty()) {
    fail("Run", "resume_from_checkpoint names '{}', but no state was loaded; call load_state() before begin()",
         printable(resume.path.string()));
  }
  if (!resume.newest) return false;
  const std::optional<RunManifest> manifest = usable_manifest(args.output_dir);
  return manifest && manifest->status != RunStatus::finished;
}

}  // namespace torchtally::detail
