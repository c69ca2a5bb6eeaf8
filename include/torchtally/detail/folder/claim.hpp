#pragma once

// The rules for whose an output folder is. They only decide, or refuse; nothing is changed here.

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <system_error>

#include "torchtally/core/arguments.hpp"
#include "torchtally/core/resume_point.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/folder/contents.hpp"
#include "torchtally/detail/folder/loaded_files.hpp"

namespace torchtally::detail {

/// What a loaded state says of where it comes from.
struct SavedOrigin {
  std::int64_t step = 0;
  ResumePoint point{};
  /// Either may be empty.
  std::string run_id{};
  std::filesystem::path checkpoint{};
  Branch branch{};
};

inline void require_folder(const std::filesystem::path& output_dir) {
  std::error_code ignored;
  const auto status = std::filesystem::status(output_dir, ignored);
  if (std::filesystem::exists(status) && !std::filesystem::is_directory(status)) {
    fail("Run", "output_dir must be a folder, but '{}' is a file", printable(output_dir.string()));
  }
}

/// The name of something that makes the folder another run's. Empty if it is free.
inline std::string sign_of_a_run(const FolderContents& found) {
  if (!found.steps.empty()) return checkpoints::folder_for("", found.steps.back()).string();
  const auto& files = found.own_files.empty() ? found.in_the_way : found.own_files;
  return files.empty() ? "" : files.back().filename().string();
}

inline bool has_a_checkpoint_to_resume(const std::filesystem::path& folder, const FolderContents& found) {
  return std::ranges::any_of(found.steps, [&](std::int64_t step) {
    return checkpoints::is_on(found.branch(), checkpoints::folder_for(folder, step), step);
  });
}

/// Whether the arguments ask to continue the run that output_dir holds. A checkpoint elsewhere counts if that run began
/// from it, and was cut short before its first save.
inline bool resumes_in_place(const TrainingArguments& args, const FolderContents& found) {
  const ResumeFrom& resume = args.resume_from_checkpoint;
  if (resume.path.empty()) return resume.newest;
  if (lies_in(resume.path, args.output_dir)) return true;
  return found.manifest && !found.has_finished && !has_a_checkpoint_to_resume(args.output_dir, found) &&
         checkpoints::is_on(found.branch(), resume.path, 0);
}

/// Throws unless a new run may have the folder. One that resumes from elsewhere deletes no checkpoint, and must not
/// mix its own with another run's.
inline void require_free(const TrainingArguments& args, const FolderContents& found, bool resumes) {
  const std::string sign = printable(sign_of_a_run(found));
  if (sign.empty()) return;
  const std::string shown = printable(args.output_dir.string());
  if (args.overwrite_output_dir) {
    if (!resumes || found.steps.empty()) return;
    fail("Run",
         "output_dir '{}' holds another run's {}, and a run that resumes deletes no checkpoint; choose another folder",
         shown, sign);
  }
  const bool can_go_on = has_a_checkpoint_to_resume(args.output_dir, found);
  fail("Run", "output_dir '{}' holds another run ({}){}; choose another folder{}", shown, sign,
       resumes ? "" : ", which is kept because overwrite_output_dir is off",
       can_go_on ? ", or set resume_from_checkpoint to true to continue that run" : "");
}

/// Whether the run's only record is the summary of no steps.
inline bool has_done_nothing(const std::filesystem::path& folder) {
  std::string line;
  std::getline(std::ifstream{folder / metrics_file_name}, line);
  return line.starts_with(R"({"kind":"summary","step":0,)");
}

/// For resume_from_checkpoint with nothing to resume from. True if an unfinished attempt of ours is to be started over.
inline bool starts_over(const TrainingArguments& args, const FolderContents& found) {
  if (found.manifest && !found.has_finished) {
    const std::int64_t first_step = found.manifest->attempts.front().resumed_step.value_or(0);
    if (first_step == 0) return true;
    fail("Run",
         "the run in output_dir '{}' began from a checkpoint of step {}, and none is there now; give "
         "resume_from_checkpoint that checkpoint's path, or choose another folder",
         printable(args.output_dir.string()), first_step);
  }
  const bool is_free = found.own_files.empty() && found.in_the_way.empty();
  if (is_free || args.overwrite_output_dir || has_done_nothing(args.output_dir)) return false;
  if (!found.manifest) require_free(args, found, /*resumes=*/true);
  fail("Run",
       "output_dir '{}' holds a finished run, and no checkpoint of it was loaded to go on from; that run is left "
       "untouched, so choose another folder to train again",
       printable(args.output_dir.string()));
}

inline bool comes_from_there(const TrainingArguments& args, const SavedOrigin& origin, const FolderContents& found) {
  if (!args.resume_from_checkpoint.path.empty()) return resumes_in_place(args, found);
  if (!origin.checkpoint.empty() && lies_in(origin.checkpoint, args.output_dir)) return true;
  if (found.manifest && !origin.run_id.empty()) return found.manifest->id == origin.run_id;
  return origin.checkpoint.empty();
}

inline void require_same_branch(const TrainingArguments& args, const SavedOrigin& origin, const FolderContents& found) {
  const std::string shown = printable(args.output_dir.string());
  if (!found.in_the_way.empty()) {
    fail("Run", "output_dir '{}' has a {} that torchtally did not write; move that file, or choose another folder",
         shown, printable(found.in_the_way.front().filename().string()));
  }
  if (found.branch().holds(origin.branch.last_attempt(), origin.step)) return;
  fail("Run",
       "the state of step {} is not from the run in output_dir '{}', or is from a branch that this run has left, so "
       "the records there do not lead to it; resume it with another output_dir, such as the folder where its branch "
       "was set aside",
       origin.step, shown);
}

/// Whether a run is a further attempt at the run in its output_dir. If not, it may clear that folder of our files.
/// `origin` is absent if no state was loaded. Throws an InputError where neither is allowed.
inline bool continues_the_run_there(const TrainingArguments& args, const std::optional<SavedOrigin>& origin,
                                    const FolderContents& found) {
  const ResumeFrom& resume = args.resume_from_checkpoint;
  if (!origin && !resume.path.empty()) {
    fail("Run", "resume_from_checkpoint names '{}', but no state was loaded; call load_state() before begin()",
         printable(resume.path.string()));
  }
  if (!origin && resume.newest) return starts_over(args, found);
  if (origin && comes_from_there(args, *origin, found)) {
    require_same_branch(args, *origin, found);
    return true;
  }
  require_free(args, found, origin.has_value());
  return false;
}

}  // namespace torchtally::detail
