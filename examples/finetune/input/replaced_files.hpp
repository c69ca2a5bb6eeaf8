#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace finetune {

/// Keeps the files that are about to be replaced or removed, in a new folder beside theirs, such as model-replaced-1.
class ReplacedFiles {
 public:
  /// Those of `names` that `folder` has. Throws an IoError if one cannot be kept.
  ReplacedFiles(std::filesystem::path folder, const std::vector<std::string>& names);

  /// Call it once the new files are written. It gives the folder with the old files, or removes that folder if
  /// none of them has changed.
  [[nodiscard]] std::optional<std::filesystem::path> settle() const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path kept_in_;
  std::vector<std::string> names_;
};

}  // namespace finetune
