#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "input/dataset.hpp"
#include "input/options.hpp"

namespace finetune {

/// Where the trained model goes.
inline std::filesystem::path output_model_dir(const Options& options) { return options.training.output_dir / "model"; }

/// Refuses a model that is no folder.
void check_model_folder(const Options& options);

/// Refuses an output folder that is taken, or that holds the input model.
void check_output_folder(const Options& options);

/// What a model of these sizes can take, given the files in its folder.
DataLimits data_limits(const Options& options, std::int64_t vocab_size, std::int64_t positions);

/// What goes beside the weights for transformers to load them: config.json and the tokenizer's files. They are read
/// before training, so that nothing can be missing after it.
class CompanionFiles {
 public:
  explicit CompanionFiles(const std::filesystem::path& model_dir);

  /// Also removes the tokenizer files of an earlier model.
  void write(const std::filesystem::path& model_dir) const;

 private:
  std::map<std::string, std::string> content_;
};

/// The files that saving a model would replace or remove, less those that overwrite_output_dir has given up.
std::vector<std::string> files_at_stake(const std::filesystem::path& model_dir, bool overwrites_its_run);

}  // namespace finetune
