#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tool {

struct CompareArguments {
  std::vector<std::string> folders{};
  /// If there are any, they are repeats of one candidate, and `folders` are repeats of the baseline.
  std::vector<std::string> against{};
  std::string html{};
  /// Such as "5%".
  std::optional<std::string> fail_if_slower{};
};

/// Gives the program's exit code.
int compare(const CompareArguments& arguments);

}  // namespace tool
