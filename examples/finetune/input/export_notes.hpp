#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace finetune {

/// What a graph takes and gives. prepare/forms.py has the other side of each.
enum class GraphForm : std::uint8_t {
  /// From the rows' tokens, end to end, to the states that the head multiplies.
  packed,
  /// From [rows, positions] token ids to those states.
  padded,
  /// From token ids, an attention mask and labels to the model's own loss.
  loss,
};

/// A prepared folder's export.json, which prepare/exporting.py writes.
struct ExportNotes {
  GraphForm form = GraphForm::loss;
  std::filesystem::path graph_file{};
  /// The same file where the model computes the same in eval mode.
  std::filesystem::path eval_graph_file{};
  /// Whether the graph's weights are random.
  bool from_scratch = false;

  std::int64_t vocab_size = 0;
  std::int64_t positions = 0;
  std::int64_t width = 0;

  /// The names of the head's tensors. Each is empty where there is none, or the form does not need it.
  std::string head_weight{};
  std::string head_bias{};
  /// The names of the linear modules that LoRA adapts.
  std::vector<std::string> lora_targets{};
  /// The names of the parameters and buffers that transformers loads.
  std::vector<std::string> saved_weights{};
};

bool is_exported(const std::filesystem::path& model_dir);

/// Throws an InputError that names the file and the key.
ExportNotes read_export_notes(const std::filesystem::path& model_dir);

}  // namespace finetune
