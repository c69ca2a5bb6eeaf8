#pragma once

#include "torchtally/core/output_folder.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/folder/claim.hpp"

namespace torchtally {

TORCHTALLY_INLINE void check_output_dir(const TrainingArguments& args) {
  if (args.output_dir.empty()) return;
  detail::require_folder(args.output_dir);
  const detail::FolderContents found = detail::contents_of(args.output_dir);
  if (!detail::resumes_in_place(args, found)) {
    detail::require_free(args, found, static_cast<bool>(args.resume_from_checkpoint));
  }
}

}  // namespace torchtally
