#include "input/model_folder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string_view>
#include <system_error>

#include "input/export_notes.hpp"
#include "input/text.hpp"
#include "torchtally/core/error.hpp"
#include "torchtally/core/output_folder.hpp"
#include "torchtally/formats/text_file.hpp"

namespace finetune {
namespace {

namespace fs = std::filesystem;

constexpr auto copied_files =
    std::to_array<const char*>({"added_tokens.json", "chat_template.jinja", "generation_config.json", "merges.txt",
                                "sentencepiece.bpe.model", "special_tokens_map.json", "spiece.model", "tokenizer.json",
                                "tokenizer.model", "tokenizer_config.json", "vocab.json", "vocab.txt"});

/// A model with one of these has a tokenizer.
constexpr auto tokenizer_files =
    std::to_array<const char*>({"sentencepiece.bpe.model", "spiece.model", "tokenizer.json", "tokenizer.model",
                                "tokenizer_config.json", "vocab.json", "vocab.txt"});

/// The 256 bytes, with room for special tokens and for rounding up. prepare/tokenizing.py has the same number.
constexpr std::int64_t largest_byte_vocabulary = 1024;

/// Whether saving to `target` would replace a file that `source` holds or links to.
bool holds_part_of(const fs::path& target, const fs::path& source) {
  std::error_code ignored;
  if (fs::equivalent(target, source, ignored)) return true;
  for (const auto& entry : fs::directory_iterator{source, ignored}) {
    if (fs::equivalent(target, fs::canonical(entry.path(), ignored).parent_path(), ignored)) return true;
  }
  return false;
}

std::error_code last_error() { return {errno, std::generic_category()}; }

[[noreturn]] void fail_on_file(std::string_view action, const fs::path& path, std::error_code error) {
  throw torchtally::IoError{
      fmt::format("[torchtally] cannot {} '{}': {}", action, printable(path.string()), error.message())};
}

std::string read_file(const fs::path& path) {
  std::ifstream file{path, std::ios::binary | std::ios::ate};
  std::string content(file ? static_cast<std::size_t>(file.tellg()) : 0, '\0');
  if (file.seekg(0).read(content.data(), std::ssize(content))) return content;
  const std::string reason = last_error().message();
  throw torchtally::IoError{
      fmt::format("[file] cannot {} {}: {}", file.is_open() ? "read" : "open", printable(path.string()), reason)};
}

/// Writes a draft and renames it, so that a crash leaves the old file or the new.
void replace_file(const fs::path& path, std::string_view content) {
  const fs::path draft = fs::path{path} += ".tmp";
  std::ofstream file{draft, std::ios::binary};
  if (!file) fail_on_file("create", draft, last_error());
  file << content;
  file.close();
  std::error_code error = last_error();
  if (file) fs::rename(draft, path, error);
  if (file && !error) return;
  std::error_code ignored;
  fs::remove(draft, ignored);
  if (!file) fail_on_file("write", draft, error);
  fail_on_file("replace", path, error);
}

}  // namespace

void check_model_folder(const Options& options) {
  const fs::path& source = options.model_name_or_path;
  std::error_code ignored;
  if (fs::is_directory(source, ignored)) return;
  const char* const found = fs::exists(source, ignored) ? "a file" : "not there; only ./run finetune downloads a model";
  options.config.refuse(
      "model_name_or_path",
      fmt::format("expected a folder with a model's config.json, but '{}' is {}", printable(source.string()), found));
}

void check_output_folder(const Options& options) {
  const fs::path& source = options.model_name_or_path;
  const fs::path target = output_model_dir(options);
  const std::string shown = printable(target.string());
  std::error_code ignored;
  if (holds_part_of(target, source)) {
    fail("finetune", "'{}' is the input model, which the result would replace; choose another output_dir", shown);
  }
  torchtally::check_output_dir(options.training);
  if (fs::exists(fs::symlink_status(target, ignored))) {
    if (!fs::is_directory(target, ignored)) fail("finetune", "the model goes to '{}', which is no folder", shown);
    // A run that resumes here may have been killed while it saved its model, or after.
    const bool resumes_here =
        options.training.resume_from_checkpoint && fs::exists(options.training.output_dir / "metrics.jsonl", ignored);
    if (!options.training.overwrite_output_dir && !resumes_here && !fs::is_empty(target, ignored)) {
      fail("finetune", "'{}' holds another run's model; choose another output_dir", shown);
    }
  }
}

DataLimits data_limits(const Options& options, std::int64_t vocab_size, std::int64_t positions) {
  const bool has_tokenizer = std::ranges::any_of(tokenizer_files, [&](const char* name) {
    std::error_code ignored;
    return fs::exists(options.model_name_or_path / name, ignored);
  });
  const bool is_a_new_gpt2 = options.from_scratch && !is_exported(options.model_name_or_path);
  const bool is_byte_level =
      is_a_new_gpt2 || (!has_tokenizer && (options.from_scratch || vocab_size <= largest_byte_vocabulary));
  const char* const first = has_tokenizer ? "To tokenize it"
                                          : "If the model's tokens are bytes, set text_as_bytes=true. If not, put the "
                                            "tokenizer's files into the model's folder. Then";
  return {.vocab_size = vocab_size,
          .positions = positions,
          .block_size = options.block_size,
          .takes_bytes = is_byte_level || options.text_as_bytes,
          .how_to_tokenize = fmt::format("{}, run:\n  {}", first, options.preparing_command)};
}

CompanionFiles::CompanionFiles(const fs::path& model_dir) {
  auto config = torchtally::TextFile{model_dir / "config.json", "finetune"}.read_json();
  if (!is_exported(model_dir)) {
    config["model_type"] = "gpt2";
    config["architectures"] = {"GPT2LMHeadModel"};
  }
  // transformers would round the trained weights to the type that the input had.
  config["dtype"] = "float32";
  if (config.contains("torch_dtype")) config["torch_dtype"] = "float32";
  content_["config.json"] = config.dump(2) + '\n';

  for (const char* name : copied_files) {
    if (std::error_code ignored; !fs::is_regular_file(model_dir / name, ignored)) continue;
    content_[name] = read_file(model_dir / name);
  }
}

std::vector<std::string> files_at_stake(const fs::path& model_dir, bool overwrites_its_run) {
  std::vector<std::string> names{copied_files.begin(), copied_files.end()};
  if (!overwrites_its_run) names.emplace_back("config.json");
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator{model_dir, ignored}) {
    const std::string name = entry.path().filename().string();
    const bool is_weights = name.starts_with("model") && name.find(".safetensors") != std::string::npos;
    const bool is_a_draft = name.starts_with("model-saving-");
    if (is_weights && !is_a_draft && (!overwrites_its_run || name != "model.safetensors")) names.push_back(name);
  }
  return names;
}

void CompanionFiles::write(const fs::path& model_dir) const {
  for (const auto& [name, content] : content_) replace_file(model_dir / name, content);
  for (const char* name : copied_files) {
    std::error_code error;
    if (!content_.contains(name)) fs::remove(model_dir / name, error);
    if (error) fail_on_file("remove", model_dir / name, error);
  }
}

}  // namespace finetune
