#pragma once

#include <optional>
#include <string>

namespace tool {

/// A tracker is chosen if its field is set. Empty means its usual file, or the address in the environment.
struct SyncArguments {
  std::string folder{};
  std::optional<std::string> csv{};
  std::optional<std::string> tensorboard{};
  std::optional<std::string> prometheus{};
  std::optional<std::string> wandb{};
  std::optional<std::string> mlflow{};
  std::optional<std::string> aim{};
  std::string experiment{};
  std::string project{};
  std::string run_name{};
  std::string run_id{};
  std::string status{};
  unsigned long number = 1;
  double timeout = 30;
};

/// True if every tracker got every record.
bool sync(const SyncArguments& arguments);

}  // namespace tool
