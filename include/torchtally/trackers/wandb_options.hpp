#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace torchtally {

/// The options of a WandbTracker. An option that is left empty is read from the environment variable that its comment
/// names, when the tracker is constructed.
struct WandbOptions {
  /// The project's name, of at most 128 characters. It must hold no slash, backslash, number sign, question mark,
  /// percent sign or colon. From WANDB_PROJECT, or else "uncategorized".
  std::string project{};
  /// The user or the team. From WANDB_ENTITY, or else the default of whoever uploads the run.
  std::string entity{};
  /// The name that W&B shows. If it is empty, the arguments' `run_name` is used, or else the name of `output_dir`.
  std::string run_name{};
  /// Runs of one group are shown together. From WANDB_RUN_GROUP.
  std::string group{};
  /// The run's tags, each of 1 to 64 characters.
  std::vector<std::string> tags{};
  /// The folder in which the run gets a folder of its own. If it is empty, it is wandb/ in `output_dir`.
  std::filesystem::path path{};
};

}  // namespace torchtally
