#include "input/model_folder.hpp"

#include <array>
#include <nlohmann/json.hpp>
#include <string_view>
#include <system_error>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/folder/names.hpp"
#include "torchtally/detail/folder/output_folder.hpp"
#include "torchtally/detail/formats/safetensors_reader.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/detail/support/json_text.hpp"

namespace finetune {
namespace {

namespace detail = torchtally::detail;
namespace fs = std::filesystem;

constexpr auto copied_files = std::to_array<const char*>(
    {"added_tokens.json", "chat_template.jinja", "generation_config.json", "merges.txt", "special_tokens_map.json",
     "spiece.model", "tokenizer.json", "tokenizer.model", "tokenizer_config.json", "vocab.json", "vocab.txt"});

/// Whether saving to `target` would replace a file that `source` holds or links to.
bool holds_part_of(const fs::path& target, const fs::path& source) {
  std::error_code ignored;
  if (fs::equivalent(target, source, ignored)) return true;
  for (const auto& entry : fs::directory_iterator{source, ignored}) {
    if (fs::equivalent(target, fs::canonical(entry.path(), ignored).parent_path(), ignored)) return true;
  }
  return false;
}

}  // namespace

void check_folders(const Options& options) {
  const fs::path& source = options.model_name_or_path;
  const fs::path target = output_model_dir(options);
  const std::string shown = detail::printable(target.string());
  std::error_code ignored;
  if (!fs::is_directory(source, ignored)) {
    options.config.refuse(
        "model_name_or_path",
        fmt::format("expected a folder with a GPT-2's config.json, but '{}' is {}", detail::printable(source.string()),
                    fs::exists(source, ignored) ? "a file" : "not there; finetune downloads nothing"));
  }
  if (holds_part_of(target, source)) {
    detail::fail("finetune", "'{}' is the input model, which the result would replace; choose another output_dir",
                 shown);
  }
  torchtally::check_output_dir(options.training);
  if (fs::exists(fs::symlink_status(target, ignored))) {
    if (!fs::is_directory(target, ignored))
      detail::fail("finetune", "the model goes to '{}', which is no folder", shown);
    // A run that resumes here may have been killed while it saved its model, or after.
    const bool resumes_here = options.training.resume_from_checkpoint &&
                              fs::exists(options.training.output_dir / detail::metrics_file_name, ignored);
    if (!options.training.overwrite_output_dir && !resumes_here && !fs::is_empty(target, ignored)) {
      detail::fail("finetune", "'{}' holds another run's model; choose another output_dir, or set overwrite_output_dir",
                   shown);
    }
  }
  if (!options.from_scratch) const detail::safetensors::Reader headers{source};
}

CompanionFiles::CompanionFiles(const fs::path& model_dir) {
  auto config = detail::read_json("finetune", model_dir / "config.json");
  config["model_type"] = "gpt2";
  config["architectures"] = {"GPT2LMHeadModel"};
  // transformers would round the trained weights to the type that the input had.
  config["dtype"] = "float32";
  if (config.contains("torch_dtype")) config["torch_dtype"] = "float32";
  content_["config.json"] = config.dump(2) + '\n';

  for (const char* name : copied_files) {
    if (std::error_code ignored; !fs::is_regular_file(model_dir / name, ignored)) continue;
    const auto file = detail::File::open(model_dir / name);
    content_[name] = file.read_text(0, file.size());
  }
}

void CompanionFiles::write(const fs::path& model_dir) const {
  for (const auto& item : content_) {
    detail::replace_file(model_dir / item.first, [&](detail::File& file) { file.write(item.second); });
  }
  for (const char* name : copied_files) {
    std::error_code error;
    if (!content_.contains(name)) fs::remove(model_dir / name, error);
    if (error) detail::fail_on_file("remove", model_dir / name, error);
  }
}

}  // namespace finetune
