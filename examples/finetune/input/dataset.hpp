#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace finetune {

/// The label of a position that has no loss.
inline constexpr std::int32_t ignored_label = -100;

/// What the model can take.
struct DataLimits {
  std::int64_t vocab_size = 0;
  std::int64_t positions = 0;
  /// The length of the rows that plain text is cut into. Unset: `positions`.
  std::optional<std::int64_t> block_size{};
  /// Whether the bytes of plain text may stand for its tokens.
  bool takes_bytes = true;
  /// Ends the refusal of text that needs a tokenizer.
  std::string how_to_tokenize{};
};

/// One unpadded sequence. Both parts have the same length, at least 1, and the labels are not shifted.
struct Row {
  std::span<const std::int32_t> input_ids{};
  std::span<const std::int32_t> labels{};
};

/// Rows in one array: four bytes a token, and four more only in rows whose labels differ from their tokens.
class Dataset {
 public:
  void add(const Row& row);

  [[nodiscard]] std::size_t size() const { return places_.size(); }
  [[nodiscard]] Row operator[](std::size_t index) const;
  /// Differs between data sets with other rows, whatever files they were read from.
  [[nodiscard]] std::uint64_t fingerprint() const;

 private:
  struct Place {
    std::size_t begin = 0;
    std::uint32_t length = 0;
    bool has_labels = false;
  };

  std::vector<std::int32_t> values_;
  std::vector<Place> places_;
};

/// Reads rows of `input_ids`, with optional `labels` and `attention_mask`, from JSONL or a JSON list; or else plain
/// text, whose UTF-8 bytes are the tokens of a model that takes them. The result has at least one row. Throws an
/// InputError that names the line.
Dataset read_dataset(const std::filesystem::path& file, const DataLimits& limits);

}  // namespace finetune
