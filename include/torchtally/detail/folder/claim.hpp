#pragma once

// The rules for whose an output folder is.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>

#include "torchtally/core/arguments.hpp"
#include "torchtally/core/resume_point.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/folder/contents.hpp"

namespace torchtally::detail {

/// What a loaded state says of where it comes from.
struct SavedOrigin {
  std::int64_t step = 0;
  ResumePoint point{};
  /// Either may be empty.
  std::string run_id{};
  std::filesystem::path checkpoint{};
};

/// What a folder's manifest says of the run in it.
struct Occupant {
  std::string run_id;
  bool has_finished = false;
};

inline bool lies_in(const std::filesystem::path& path, const std::filesystem::path& folder) {
  std::error_code ignored;
  const auto has_it_above = [&](std::filesystem::path place) {
    for (; place.has_relative_path(); place = place.parent_path()) {
      if (std::filesystem::equivalent(place.parent_path(), folder, ignored)) return true;
    }
    return false;
  };
  const std::filesystem::path whole = std::filesystem::absolute(path, ignored);
  return has_it_above(whole.lexically_normal()) || has_it_above(std::filesystem::weakly_canonical(whole, ignored));
}

/// Whether the arguments ask to continue the run that output_dir holds.
inline bool resumes_in_place(const TrainingArguments& args) {
  const ResumeFrom& resume = args.resume_from_checkpoint;
  return resume.path.empty() ? resume.newest : lies_in(resume.path, args.output_dir);
}

inline void require_folder(const std::filesystem::path& output_dir) {
  std::error_code ignored;
  const auto status = std::filesystem::status(output_dir, ignored);
  if (std::filesystem::exists(status) && !std::filesystem::is_directory(status)) {
    fail("Run", "output_dir must be a folder, but '{}' is a file", printable(output_dir.string()));
  }
}

/// Whether a run is a further attempt at the run in its output_dir. `origin` is absent if no state was loaded.
inline bool continues_the_run_there(const TrainingArguments& args, const std::optional<SavedOrigin>& origin,
                                    const std::optional<Occupant>& occupant) {
  const ResumeFrom& resume = args.resume_from_checkpoint;
  if (!origin && !resume.path.empty()) {
    fail("Run", "resume_from_checkpoint names '{}', but no state was loaded; call load_state() before begin()",
         printable(resume.path.string()));
  }
  if (!origin) return resume.newest && occupant && !occupant->has_finished;
  if (!resume.path.empty()) return resumes_in_place(args);
  if (!origin->checkpoint.empty() && lies_in(origin->checkpoint, args.output_dir)) return true;
  if (occupant && !origin->run_id.empty()) return occupant->run_id == origin->run_id;
  return origin->checkpoint.empty();
}

/// Throws unless a new run may have the folder. One that resumes from elsewhere deletes no checkpoint, and must not
/// mix its own with another run's.
inline void require_free(const TrainingArguments& args, bool resumes) {
  const auto taken = files_of_a_run(args.output_dir);
  if (taken.empty()) return;
  const std::string shown = printable(args.output_dir.string());
  const std::string first = printable(taken.front().filename().string());
  if (!args.overwrite_output_dir) {
    fail("Run",
         "output_dir '{}' holds another run ({}); choose another folder, set resume_from_checkpoint to true to "
         "continue that run, or set overwrite_output_dir",
         shown, first);
  }
  if (resumes && is_checkpoint_name(first)) {
    fail("Run",
         "output_dir '{}' holds another run's {}, and a run that resumes deletes no checkpoint; choose another "
         "folder, or remove the checkpoints there",
         shown, first);
  }
}

/// Removes what another run left, or throws where the arguments do not allow that.
inline void clear_for_a_new_run(const TrainingArguments& args, bool has_loaded_a_state) {
  const bool resumes = has_loaded_a_state || args.resume_from_checkpoint;
  if (has_loaded_a_state || !resumes) require_free(args, resumes);
  remove_each(resumes ? records_of_a_run(args.output_dir) : files_of_a_run(args.output_dir));
}

}  // namespace torchtally::detail
