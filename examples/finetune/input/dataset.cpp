#include "input/dataset.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "input/text.hpp"
#include "torchtally/formats/text_file.hpp"

namespace finetune {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using torchtally::TextFile;

constexpr std::string_view component = "Dataset";

std::string shown(const json& value) { return excerpt(value.dump(-1, ' ', false, json::error_handler_t::replace)); }

/// Takes "18", "+18", "1_000" and "1.8e1".
std::optional<double> number_in(std::string_view text) {
  std::string digits{without_blanks(text)};
  if (digits.starts_with('_') || digits.ends_with('_') || digits.starts_with("+-")) return std::nullopt;
  std::erase(digits, '_');
  if (digits.starts_with('+')) digits.erase(0, 1);
  double number = 0;
  const char* const end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, number);
  return error == std::errc{} && stop == end ? std::optional{number} : std::nullopt;
}

/// Takes 18, 18.0 and "18", but nothing that would be rounded or wrapped.
std::optional<std::int32_t> whole_number(const json& value) {
  std::optional<double> number;
  if (value.is_number()) number = value.get<double>();
  if (value.is_string()) number = number_in(value.get_ref<const std::string&>());
  const bool fits = number && std::abs(*number) <= std::numeric_limits<std::int32_t>::max();
  return fits && *number == std::trunc(*number) ? std::optional{static_cast<std::int32_t>(*number)} : std::nullopt;
}

/// Checks one JSON row. `place` opens its errors.
class RowReader {
 public:
  RowReader(const json& row, std::string place, const DataLimits& limits)
      : row_(row), place_(std::move(place)), limits_(limits) {}

  void add_to(Dataset& dataset) const {
    if (!row_.is_object()) refuse("expected an object with \"input_ids\", got {}", shown(row_));
    const json* const ids = list("input_ids");
    if (ids == nullptr) refuse("expected \"input_ids\", a list of token ids, in {}", shown(row_));
    const auto [begin, end] = unpadded(ids->size());
    if (begin == end) refuse("expected at least 1 token in input_ids, got none{}", ids->empty() ? "" : " but padding");
    if (std::cmp_greater(end - begin, limits_.positions)) {
      refuse("expected at most {} tokens, the model's positions, got {}", limits_.positions, end - begin);
    }

    const json* const given_labels = list_beside_ids("labels", ids->size());
    std::vector<std::int32_t> tokens;
    std::vector<std::int32_t> labels;
    for (std::size_t i = begin; i < end; ++i) {
      tokens.push_back(token(*ids, "input_ids", i));
      labels.push_back(given_labels != nullptr ? token(*given_labels, "labels", i) : tokens.back());
    }
    dataset.add({tokens, labels});
  }

 private:
  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> problem, Args&&... args) const {
    fail(component, "{}: {}", place_, fmt::format(problem, std::forward<Args>(args)...));
  }

  /// Null where the row does not have it.
  [[nodiscard]] const json* list(const char* key) const {
    const auto found = row_.find(key);
    if (found == row_.end() || found->is_null()) return nullptr;
    if (!found->is_array()) refuse("{}: expected a list of whole numbers, got {}", key, shown(*found));
    return &*found;
  }

  [[nodiscard]] const json* list_beside_ids(const char* key, std::size_t length) const {
    const json* const values = list(key);
    if (values != nullptr && values->size() != length) {
      refuse("{}: expected {} values, as many as input_ids, got {}", key, length, values->size());
    }
    return values;
  }

  [[nodiscard]] std::int32_t token(const json& values, std::string_view key, std::size_t index) const {
    const bool is_label = key == "labels";
    const auto id = whole_number(values[index]);
    if (id && ((*id >= 0 && *id < limits_.vocab_size) || (is_label && *id == ignored_label))) return *id;
    refuse("{}[{}]: expected {}a token id from 0 to {} (the vocabulary has {}), got {}", key, index,
           is_label ? "-100 or " : "", limits_.vocab_size - 1, limits_.vocab_size, shown(values[index]));
  }

  /// The range that attention_mask keeps. Batches are padded anew, so padding at either end is dropped.
  [[nodiscard]] std::pair<std::size_t, std::size_t> unpadded(std::size_t length) const {
    const json* const mask = list_beside_ids("attention_mask", length);
    if (mask == nullptr) return {0, length};
    std::size_t begin = 0;
    std::size_t end = 0;
    for (std::size_t i = 0; i < length; ++i) {
      const json& value = (*mask)[i];
      const int bit = value.is_boolean() ? int{value.get<bool>()} : whole_number(value).value_or(-1);
      if (bit != 0 && bit != 1) refuse("attention_mask[{}]: expected 0 or 1, got {}", i, shown(value));
      if (bit == 0) continue;
      if (end == 0) begin = end = i;
      if (end != i) refuse("attention_mask[{}]: expected zeros only at the ends of the row, got one inside it", end);
      ++end;
    }
    return {begin, end};
  }

  const json& row_;
  std::string place_;
  const DataLimits& limits_;
};

Dataset read_json_lines(const fs::path& file, const DataLimits& limits) {
  const std::string name = printable(file.string());
  Dataset dataset;
  TextFile{file, component}.for_each_json_line([&](const json& row, std::int64_t number) {
    RowReader{row, fmt::format("{}:{}", name, number), limits}.add_to(dataset);
  });
  return dataset;
}

Dataset read_json_list(const fs::path& file, const DataLimits& limits) {
  const std::string name = printable(file.string());
  Dataset dataset;
  for (const json& row : TextFile{file, component}.read_json()) {
    RowReader{row, fmt::format("{}: row {}", name, dataset.size() + 1), limits}.add_to(dataset);
  }
  return dataset;
}

Dataset read_plain_text(const fs::path& file, const DataLimits& limits) {
  const std::string name = printable(file.string());
  TextFile reader{file, component};
  const std::int64_t length = limits.block_size.value_or(limits.positions);
  if (length < 2 || length > limits.positions) {
    fail(component, "{}: expected a block_size from 2 to {}, the model's positions, got {}", name, limits.positions,
         length);
  }

  Dataset dataset;
  std::vector<std::int32_t> row;
  std::int64_t line = 1;
  const auto add = [&](unsigned char byte) {
    if (std::cmp_greater_equal(byte, limits.vocab_size)) {
      fail(component, "{}:{}: plain text is read as bytes; expected one below {}, the vocabulary's size, got {}", name,
           line, limits.vocab_size, byte);
    }
    if (byte == '\n') ++line;
    row.push_back(byte);
    if (std::ssize(row) < length) return;
    dataset.add({row, row});
    row.clear();
  };
  // Editors differ in the blanks that they leave at the end of a file, so those count as one newline.
  std::string blanks;
  for (std::string text; reader.read_some(text); text.clear()) {
    const std::size_t end = text.find_last_not_of(" \t\n") + 1;
    if (end > 0) {
      for (const char byte : std::exchange(blanks, {}) + text.substr(0, end)) add(static_cast<unsigned char>(byte));
    }
    blanks += text.substr(end);
  }
  add('\n');
  if (row.size() > 1) dataset.add({row, row});  // One token alone has nothing to predict.
  return dataset;
}

/// Goes by the name, and then by the first characters, so that rows in a train.jsonl.txt are not learnt as prose.
Dataset read_any(const fs::path& file, const DataLimits& limits) {
  const std::string extension = in_lower_case(file.extension().string());
  if (extension == ".csv" || extension == ".tsv") {
    fail(component, "{}: expected JSONL or plain text, got a table", printable(file.string()));
  }
  // A pipe cannot be looked at first and read afterwards.
  if (std::error_code ignored; !fs::is_regular_file(file, ignored)) {
    return extension == ".txt" ? read_plain_text(file, limits) : read_json_lines(file, limits);
  }
  std::string text;
  TextFile{file, component}.read_some(text);
  const std::string_view head = without_blanks(text);
  const bool named_json = extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
  const bool is_list = head.starts_with('[') && without_blanks(head.substr(1)).find_first_of("{]") == 0;
  const bool has_rows = (is_list || head.starts_with('{')) && head.find("\"input_ids\"") != std::string_view::npos;
  if (!named_json && !has_rows) return read_plain_text(file, limits);
  return is_list ? read_json_list(file, limits) : read_json_lines(file, limits);
}

}  // namespace

void Dataset::add(const Row& row) {
  const bool has_labels = !std::ranges::equal(row.input_ids, row.labels);
  places_.push_back({values_.size(), static_cast<std::uint32_t>(row.input_ids.size()), has_labels});
  values_.insert(values_.end(), row.input_ids.begin(), row.input_ids.end());
  if (has_labels) values_.insert(values_.end(), row.labels.begin(), row.labels.end());
}

std::uint64_t Dataset::fingerprint() const {
  std::uint64_t hash = 0xCBF29CE484222325;  // FNV-1a, which is the same on every machine.
  const auto add = [&](std::uint32_t value) { hash = (hash ^ value) * 0x100000001B3; };
  for (const Place& place : places_) add(place.length);
  for (const std::int32_t value : values_) add(static_cast<std::uint32_t>(value));
  return hash;
}

Row Dataset::operator[](std::size_t index) const {
  const auto [begin, length, has_labels] = places_.at(index);
  const std::span values{values_};
  return {values.subspan(begin, length), values.subspan(has_labels ? begin + length : begin, length)};
}

Dataset read_dataset(const fs::path& file, const DataLimits& limits) {
  Dataset dataset = read_any(file, limits);
  if (dataset.size() == 0) {
    fail(component, "{}: the data set is empty: expected at least 1 row, got 0", printable(file.string()));
  }
  return dataset;
}

}  // namespace finetune
