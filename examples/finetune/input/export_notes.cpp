#include "input/export_notes.hpp"

#include <fmt/format.h>

#include <array>
#include <string_view>
#include <system_error>

#include "torchtally/config/config.hpp"

namespace finetune {

bool is_exported(const std::filesystem::path& model_dir) {
  std::error_code ignored;
  return std::filesystem::exists(model_dir / "export.json", ignored);
}

ExportNotes read_export_notes(const std::filesystem::path& model_dir) {
  const auto file = torchtally::Config::load(model_dir / "export.json");
  if (const int format = file.require<int>("format"); format != 1) {
    file.refuse("format", fmt::format("expected 1, got {}; prepare the model with this release", format));
  }
  ExportNotes notes{.graph_file = file.require<std::filesystem::path>("graph_file"),
                    .from_scratch = file.require<bool>("from_scratch"),
                    .vocab_size = file.require<std::int32_t>("vocab_size"),
                    .positions = file.require<std::int32_t>("positions"),
                    .width = file.require<std::int32_t>("width"),
                    .saved_weights = file.require<std::vector<std::string>>("saved_weights")};
  constexpr auto forms = std::to_array<std::string_view>({"packed", "padded", "loss"});
  if (!file.read_choice("form", notes.form, forms)) file.refuse("form", "a value is required");
  if (notes.form != GraphForm::loss) notes.head_weight = file.require<std::string>("head_weight");
  file.read("head_bias", notes.head_bias);
  file.read("eval_graph_file", notes.eval_graph_file);
  file.read("lora_targets", notes.lora_targets);
  return notes;
}

}  // namespace finetune
